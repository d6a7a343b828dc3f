from collections import OrderedDict, deque, namedtuple
from dataclasses import make_dataclass

from leapp_build import trees

Pair = namedtuple("Pair", "left right")


def test_each_kind_of_caller_sees_its_own_containers():
    queue, record = deque([3]), make_dataclass("Record", ["value"])(4)
    tree = [1, {"a": (2, None)}, queue, record]
    assert list(trees.leaves(tree)) == [1, 2, None, queue, record]
    assert list(trees.leaves(tree, trees.array_like_members)) == [1, 2, None, 3, record]
    assert list(trees.leaves(tree, trees.record_members)) == [1, 2, None, queue, 4]
    assert list(trees.leaves("text")) == ["text"]


def test_a_list_that_a_callee_may_write_to_is_kept():
    untouched = ["a"]
    assert trees.map_leaves(int, str, (untouched, {"k": [1]})) == (["a"], {"k": ["1"]})
    assert trees.map_leaves(int, str, (untouched, 1))[0] is not untouched
    assert trees.map_leaves(int, str, (untouched, 1), keep_unchanged=True)[0] is untouched


def test_named_leaves_come_back_in_containers_of_the_same_types():
    tree = OrderedDict(pose=Pair(1, 2), rest=[None])
    assert trees.named_leaves(tree, "x") == [("x_pose_0", 1), ("x_pose_1", 2), ("x_rest_0", None)]
    named = trees.map_named_leaves(tree, "x", lambda name, leaf: leaf and name)
    assert (type(named), named["pose"].right, tree["pose"].right) == (OrderedDict, "x_pose_1", 2)
    assert named["rest"] is tree["rest"]
