"""What differs between unrooted and dated trees. The walk's type picks one as it is compiled."""

from typing import Any

from numba.extending import overload

from numpyro_phylo.compiled.language import INLINE
from numpyro_phylo.mcmc.tour import dated, jump_heights, jump_lengths, undated
from numpyro_phylo.target.priors import HeightTable


def either(if_undated: Any, if_dated: Any) -> Any:
    def function(walk: Any, *arguments: Any) -> Any: ...

    @overload(function, jit_options=INLINE, strict=False)
    def _choose(walk: Any, *arguments: Any) -> Any:
        prior = walk.target[walk.target.fields.index("prior")].target
        chosen = if_dated if prior.instance_class is HeightTable else if_undated
        return lambda walk, *arguments: chosen(walk, *arguments)

    return function


#: (walk, parent): set up what the moves keep besides links.
begin = either(undated.do_nothing, dated.begin)
#: (walk): the stem and the joint of a regraft.
choose_side = either(undated.choose_side, dated.lower_and_upper)
#: (walk, stem, joint, place): the length of the branch that is left, or NaN if there can be none.
detach = either(undated.detach, dated.detach)
#: (walk, place): finish once the joint is linked in.
attach = either(undated.do_nothing, dated.attach)
#: (walk, place): fill in its pieces, and say whether the subtree can go there.
draw_place = either(undated.draw_place, dated.draw_place)
#: (walk, place): minus the log density of that draw.
log_jacobian = either(undated.log_jacobian, dated.log_jacobian)
#: (walk, place): the log prior with the subtree there, up to a constant.
place_prior = either(undated.place_prior, dated.place_prior)
#: (walk, spare, side): the message to one end of the branch that is left, from the other.
send_past_joint = either(undated.send_past_joint, dated.send_past_joint)
#: (walk, spare, place, current buffer): the buffer with the subtree's message to a place.
stem_message = either(undated.stem_message, dated.stem_message)
#: (walk, size): set the lengths of a jump's other branches. The log prior ratio and log Jacobian.
propose_jump = either(jump_lengths.propose, jump_heights.propose)
#: (walk, size, is_accepted)
settle_jump = either(jump_lengths.settle, jump_heights.settle)
