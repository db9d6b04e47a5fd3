"""The entry point, and how it ends when something goes wrong."""

import errno
import sys
import warnings
from typing import Any

import click
import numpyro

from numpyro_phylo.cli.run import run
from numpyro_phylo.cli.summarize import summarize
from numpyro_phylo.data.errors import InputError

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """Say what is wrong with the input or the disk in one line."""
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Note: {message}", err=True)
        try:
            return super().invoke(context)
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            message = f"{error.filename or 'A file'}: {error.strerror}."
            if error.errno in _NO_ROOM:
                message += (
                    " Any checkpoint is whole. Make room, and try again: a run with --resume."
                )
            elif error.filename is None:
                raise
            raise click.ClickException(message) from None


@click.group(
    cls=_Commands,
    commands=[run, summarize],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="numpyro-phylo")
def main() -> None:
    """Bayesian phylogenetics. The exit status is 0 if the chains converged, and 3 if not."""
    numpyro.set_platform("cpu")
    numpyro.enable_x64()
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")


if __name__ == "__main__":
    main()
