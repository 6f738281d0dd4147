"""Drawing an enrolment's split."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from arbitrator.dataset_inference.split import draw_split
from arbitrator.secret import Secret

SECRET = Secret(key="ab" * 32)


@given(st.lists(st.sampled_from("abcdefghijk"), min_size=2, max_size=40))
def test_a_group_stays_on_one_side_and_counts_once(groups):
    split = draw_split(groups, SECRET)
    members, held_out = ([groups[i] for i in side] for side in (split.members, split.held_out))
    assert len(set(members)) == len(members) == len(held_out) == len(set(groups)) // 2
    assert split.training == [i for i, group in enumerate(groups) if group not in held_out]
    assert set(split.members) <= set(split.training)


def test_every_split_is_as_likely_as_any_other():
    secrets = [SECRET.for_enrolment("owner", number, "pool") for number in range(1200)]
    counts = Counter(tuple(draw_split("abcd", secret).members) for secret in secrets)
    assert len(counts) == 6
    assert all(150 < count < 250 for count in counts.values())
