"""Reasons and observations as values: how they read, and that they are stored without loss."""

from typing import get_args

import pytest

from leapp_build.engine.inputs.fingerprints import Fingerprints
from leapp_build.engine.inputs.questions import Kind, Question
from leapp_build.engine.reasons import AnswerChanged, InputChanged, explain
from leapp_build.engine.store.digests import ABSENT
from leapp_build.engine.store.local import Store, TaskResult


@pytest.mark.parametrize("kind", get_args(Kind))
def test_every_kind_of_question_has_an_answer(kind):
    assert callable(getattr(Fingerprints, f"_{kind}"))


def test_three_reasons_are_shown_once_each_whatever_their_names_hold():
    gone = [AnswerChanged(Question(kind, "a; b; c; d.txt"), "1", ABSENT) for kind in ("file", "size")]
    assert explain([*gone, InputChanged("`target`")]) == "a; b; c; d.txt is gone; `target` changed"
    assert explain(map(InputChanged, "abcd")) == "a changed; b changed; c changed; and more"


def test_only_code_counts_as_a_code_edit():
    questions = [Question("file", "gait.py"), Question("file", "my.py runs/best.pt"), Question("env", "a.py")]
    assert [AnswerChanged(each, "1", "2").is_code_edit for each in questions] == [True, False, False]


def test_a_result_is_found_by_its_answers_and_only_in_this_format(tmp_path):
    observed = {Question("list", 'a:["b"]', (".", "log")): "1", Question("variables"): "2"}
    store, key, result = Store(tmp_path), "0" * 64, TaskResult({}, [1], observed)
    store.record(key, result)
    assert store.find(key, observed.get) == result
    assert store.find(key, lambda _: "1") is None
    store.folder.rename(tmp_path / "v1")
    assert Store(tmp_path).find(key, observed.get) is None
