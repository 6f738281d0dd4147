"""How a stack of defences is split, and which thieves it meets."""

from workbench.audit.plan import adaptive_thieves, parts_of


def test_a_stack_meets_the_thieves_of_each_part():
    assert parts_of("emma:a+b/c+noise:1e+0+top-k") == ["emma:a+b/c", "noise:1e+0", "top-k"]
    names = [thief.name.split()[0] for thief in adaptive_thieves("emma-neighbours+noise:1")]
    assert names == ["averages", "whitens", "whitens,", "drops"]
