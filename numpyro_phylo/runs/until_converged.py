"""Sampling on all cores until the diagnostics are met."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, Literal

from jax import Array, random
from tqdm import tqdm

from numpyro_phylo.compiled.hardware import num_cores
from numpyro_phylo.diagnostics.posterior import Posterior
from numpyro_phylo.diagnostics.verdict import Targets, Verdict, diagnose
from numpyro_phylo.io.files import FilePath
from numpyro_phylo.mcmc.chains import BATCH, Chains
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.runs.checkpoints import Checkpoint
from numpyro_phylo.runs.progress import Progress, Record
from numpyro_phylo.target.model import Model

Reason = Literal["targets", "time limit", "problems"]

_SECONDS_IN_A_BATCH, _LONGEST_SILENCE = 0.5, 60.0
_SECONDS_BETWEEN_SAVES, _SAMPLING_PER_SAVING = 10.0, 30.0
_FEWEST_KEPT = 1000
_REASONS = {
    "targets": "The targets were met",
    "time limit": "The time limit ended the run",
    "problems": "The run stopped, since more draws would not cure its problems,",
}


@dataclass(eq=False, repr=False, kw_only=True)
class Run(Posterior):
    """What `run_until_converged` returns: its draws, and why it stopped. Print it."""

    verdict: Verdict
    stopped_by: Reason
    num_iterations: int  # In each chain, after warm-up.
    thinning: int  # One iteration in so many is kept.
    seconds: float  # In this call.

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    @property
    def ending(self) -> str:
        stage = f"{self.num_iterations:,} iterations" if self.num_iterations else "only warm-up"
        text = (
            f"{_REASONS[self.stopped_by]} after {stage} in each of {self.shape[0]} chains. This "
            f"call took {self.seconds:,.0f} s."
        )
        if self.thinning > 1:
            text += f" One iteration in {self.thinning} is kept."
        if self.shape[1] < self.num_iterations // self.thinning:
            text += " The first half is dropped, since the chains had not settled."
        return text

    def __repr__(self) -> str:
        return f"{self.ending}\n{self.verdict}"


def run_until_converged(
    rng_key: Array,
    model: Callable[..., Any] | TreeNUTS,
    *args: Any,
    targets: Targets | None = None,
    time_limit: float = 3600.0,
    num_chains: int | None = None,
    num_warmup: int = 1000,
    checkpoint: FilePath | None = None,
    progress_bar: bool = True,
    **kwargs: Any,
) -> Run:
    """Run `TreeNUTS` until `diagnose` passes it, or time is up.

    :param model: a model, or a `TreeNUTS` with options of your own. It gets the other arguments.
    :param time_limit: in seconds, for this call.
    :param num_chains: by default one for each core, and at least two.
    :param checkpoint: a file to save progress in. If it exists, the run carries on from it, to the
        very draws that it would have given if left alone.
    """
    started, targets = time.monotonic(), targets or Targets()
    if num_chains is not None and num_chains < 2:
        raise ValueError(f"The diagnostics need at least 2 chains, found {num_chains}.")
    if not (time_limit > 0 and num_warmup >= 0):
        raise ValueError("time_limit must be positive, and num_warmup must not be negative.")
    kernel = model if isinstance(model, TreeNUTS) else TreeNUTS(model)
    chains = Chains(kernel, args, kwargs, num_warmup, Record.of)
    bound, first = Model(kernel.model, args, kwargs), chains.init(random.fold_in(rng_key, 0))
    file = None
    if checkpoint:
        file = Checkpoint(Path(checkpoint).expanduser(), rng_key, num_warmup, bound, first)
    if file and file.path.exists():
        progress = file.load(num_chains)
    else:
        others = range(1, num_chains or max(num_cores(), 2))
        states = [first, *(chains.init(random.fold_in(rng_key, i)) for i in others)]
        progress = Progress(states, [], -num_warmup)

    with closing(_Runner(chains, bound, progress, file, num_warmup, progress_bar)) as runner:
        posterior, verdict, reason = runner.run(targets, started + time_limit)
    return Run(
        posterior.samples,
        posterior.stats,
        bound,
        verdict=verdict,
        stopped_by=reason,
        num_iterations=max(runner.progress.done, 0),
        thinning=runner.progress.thinning,
        seconds=time.monotonic() - started,
    )


class _Runner:
    """Checks come at set iterations, so the clock decides only when to save and when to give up."""

    def __init__(
        self,
        chains: Chains,
        model: Model,
        progress: Progress,
        file: Checkpoint | None,
        num_warmup: int,
        is_shown: bool,
    ) -> None:
        self.progress, self._chains, self._file = progress, chains, file
        self._model, self._num_warmup, self._is_shown = model, num_warmup, is_shown
        self._pool, self._next_save = ThreadPoolExecutor(num_cores()), -math.inf
        # In a thread of its own, Ctrl-C cannot land inside HDF5, which would not save again.
        self._saver, self._last_said = ThreadPoolExecutor(1), time.monotonic()
        done = num_warmup + progress.done
        self._bar = tqdm(initial=done, disable=None if is_shown else True, leave=False)
        start = f"carry on from iteration {done:,}, warm-up included" if done else "start"
        self._say(f"{len(progress.states)} chains {start}.")

    def run(self, targets: Targets, deadline: float) -> tuple[Posterior, Verdict, Reason]:
        self._chains.compile(self.progress.states[0])
        try:
            for _ in self._checks(deadline):
                self.progress = self.progress.thinned(_most_draws(targets, self.progress))
                posterior, verdict = _judged(self.progress.posterior(self._model), targets)
                self._say(f"{self.progress.done:>7,} iterations. {'; '.join(verdict.figures)}")
                if not verdict.shortfall:
                    self._save()
                    return posterior, verdict, "targets" if verdict else "problems"
                self.progress = self.progress.past_check()
        except KeyboardInterrupt:
            self._save()
            raise
        self._save()
        return *_judged(self.progress.posterior(self._model), targets), "time limit"

    def close(self) -> None:
        self._bar.close()
        self._pool.shutdown(cancel_futures=True)
        self._saver.shutdown()

    def _checks(self, deadline: float) -> Iterator[None]:
        """Sample, and pause whenever a check is due."""
        size = 1
        while True:
            if self.progress.done == self.progress.next_check:
                yield
            before = time.monotonic()
            self._advance(step := min(size, self.progress.next_check - self.progress.done))
            affordable = step * _SECONDS_IN_A_BATCH / max(time.monotonic() - before, 1e-6)
            size = max(int(min(affordable, 2 * size, BATCH)), 1)
            if time.monotonic() > deadline:
                return
            if time.monotonic() > self._next_save:
                self._save()

    def _advance(self, size: int) -> None:
        self._bar.total = self._num_warmup + self.progress.next_check
        self._bar.set_description("Warm-up" if self.progress.done < 0 else "To next check", False)
        results = self._pool.map(self._chains.advance, self.progress.states, repeat(size))
        self.progress = self.progress.extended(list(results))
        self._bar.update(size)
        if self._bar.disable and time.monotonic() > self._last_said + _LONGEST_SILENCE:
            self._say(f"At iteration {self._num_warmup + self.progress.done:,}, warm-up included.")

    def _save(self) -> None:
        if self._file and self.progress.parts:
            before = time.process_time()
            self._saver.submit(self._file.save, self.progress).result()
            # The first save also loads the libraries, so its time says little.
            cost = time.process_time() - before if self._next_save > -math.inf else 0.0
            wait = max(_SECONDS_BETWEEN_SAVES, _SAMPLING_PER_SAVING * cost)
            self._next_save = time.monotonic() + wait

    def _say(self, line: str) -> None:
        self._last_said = time.monotonic()
        if self._is_shown:
            self._bar.write(line, file=sys.stderr)


def _most_draws(targets: Targets, progress: Progress) -> float:
    """In a chain. Half as many would meet the targets if they were independent."""
    # R-hat and the largest deviation are extremes over many numbers, so they get wider margins.
    in_all = max(4 * targets.ess, 1 / targets.asdsf**2, 50 / (targets.r_hat - 1))
    return max(in_all / len(progress.states), 2.5 / targets.max_sdsf**2, _FEWEST_KEPT)


def _judged(posterior: Posterior, targets: Targets) -> tuple[Posterior, Verdict]:
    """All the draws or, if warm-up was too short and that does better, their later half."""
    verdict = diagnose(posterior, targets)
    if verdict.parameters is not None and (verdict.parameters["r_hat"] >= targets.r_hat).any():
        later_verdict = diagnose(later := posterior.without(0.5), targets)
        if later_verdict.shortfall < verdict.shortfall:
            return later, later_verdict
    return posterior, verdict
