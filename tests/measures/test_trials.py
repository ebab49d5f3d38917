import csv
import io
import json
import re
import tracemalloc
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import secondsight as ss
from secondsight.cli import main
from secondsight.measures.trials import csv_table, reader

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
COUNTS = {1: [32, 23, 14, 9], 2: [6, 13, 26, 33]}
COUNTER = count()
HEADER = "Subj_idx,Stimulus,Response,Confidence,Accuracy"
TRIALS = [
    (stimulus, response, confidence)
    for stimulus, counts in COUNTS.items()
    for (response, confidence), trial_count in zip(
        [(1, 0.9), (1, 0.55), (2, 0.55), (2, 0.9)], counts, strict=True
    )
    for _ in range(trial_count)
]
# d', meta-d' and the M-ratio are the values published for COUNTS in metaSDT's tests.
EXPECTED = {
    "subject": "7",
    "trials": 156,
    "accuracy": 114 / 156,
    "d_prime": 1.216178,
    "meta_d": 0.869807,
    "m_ratio": 0.715197,
    "auroc2": 0.606516,
}


def format_table(row="7,{s},{r},{c},{a}", header=HEADER, s=int, r=int, c=float):
    """Format TRIALS. `s`, `r` and `c` recode stimulus, response and confidence.

    In `row`, `a` is accuracy, `e` is its complement, and `o` is a response with error codes.
    """
    lines = [header]
    for stimulus, response, confidence in TRIALS:
        is_correct = stimulus == response
        cells = {"s": s(stimulus), "r": r(response), "c": c(confidence)}
        cells |= {"a": int(is_correct), "e": int(not is_correct)}
        lines.append(row.format(**cells, o=response if is_correct else 5 - stimulus))
    return "\n".join(lines) + "\n"


def recode(first, second):
    return {1: first, 2: second, 0.55: first, 0.9: second}.__getitem__


CLEAN = format_table()
NO_ACCURACY = {"row": "7,{s},{r},{c}", "header": HEADER.rpartition(",")[0]}
BLOCKS = format_table("7,{s},{r},{c},{a},1", HEADER + ",Block") + "7,1,2,0.9,0,0\n" * 20
KEYS = recode("left", "right")
PSYCHOPY_HEADER = "corrAns,intro.keys,key_resp.keys,key_resp.corr,slider.response,participant,"
JSPSYCH_HEADER = "trial_type,trial_index,subject,task,stimulus,response,correct_response,correct"
JSPSYCH_ROWS = (
    'html-keyboard-response,0,7,fixation,"<p>\n+</p>",null,,\n'
    "image-keyboard-response,1,7,decision,img/{c}{a}.png,{r},{s},{a}\n"
    "html-keyboard-response,2,7,feedback,Press space,space,,\n"
    'survey-likert,3,7,rating,,"{{""Q0"":{c}}}",,'
)
JSPSYCH = format_table(JSPSYCH_ROWS, JSPSYCH_HEADER, s=KEYS, r=KEYS, c=recode(0, 1))


@pytest.fixture
def measure_text(tmp_path):
    def measure_text(text, **options):
        (tmp_path / "7.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return ss.measure(tmp_path / "7.csv", **options)

    return measure_text


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "separator_line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "quoted_decimal_comma": re.sub(r"0\.(\d+)", r'"0,\1"', CLEAN),
    "byte_order_mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "upper_case": CLEAN.upper(),
    "units_row": CLEAN.replace("\n", "\n-,-,-,%,-\n", 1),
    "title": "Confidence, Stimulus and so on; pilot\n\n" + CLEAN,
    "blank_rows": CLEAN.replace("\n", ",,\n\n,,,,\n"),
    "repeated_header": CLEAN + "\ufeff" + HEADER + "\nTotal,,,,\n",
    "multiline_cell": format_table('7,{s},{r},{c},{a},"one,\ntwo"', HEADER + ",Note"),
    "full_width_digits": CLEAN.replace("7,1,1,0.9", "\uff17,\uff11,1,\uff10.9", 1),
    "decomposed_accent": format_table(s=recode("é", "b"), r=recode("é", "b")).replace(
        "é", "e\u0301", 1
    ),
    "float_codes": format_table("7.0,{s}.0,{r},{c},{a}"),
    "percentages": format_table(c=recode("55%", "90%")),
    "column_aliases": format_table(header="Participant,Stim,Resp,Conf,Correct"),
    "text_codes": format_table(s=recode("Old", "new"), r=recode("old", "NEW")),
    "offset_codes": format_table(s=recode(0, 1)),
    "swapped_codes": format_table(r=recode(2, 1)),
    "graded_stimuli": format_table(s=lambda s: (next(COUNTER) % 29 + 1) * (2 * s - 3)),
    "signed_confidence": CLEAN.replace(",1,0.", ",1,-0."),
    "timeouts": format_table(**NO_ACCURACY) + "7,1,0,0.9\n" * 40,
    "timeouts_scored_as_errors": CLEAN + "7,1,NaN,0.9,0\n7,2,,-1,0\n7,2,None,0.9,0\n" * 5,
    "timeout_codes_in_accuracy": format_table(r=KEYS) + "7,1,NaN,0.9,9\n7,2,-1,0,-1\n" * 5,
    "unrated_copy_of_every_trial": CLEAN + format_table("7,{s},{r},,{a}", ""),
    "unrated_catch_trials": format_table(**NO_ACCURACY) + "7,0,1,\n" * 30,
    **{
        f"accuracy_{correct}_{error}": format_table(r=KEYS)
        .replace(",1\n", f",{correct}\n")
        .replace(",0\n", f",{error}\n")
        for correct, error in (("T", "F"), ("Y", "N"), (100, 0))
    },
    "sign_codes": format_table(**NO_ACCURACY, s=recode("+", "-"), r=recode("+", "-")),
    "three_decimals": format_table(c=recode(50.017, 100)),
    "rare_anomalies": CLEAN + "NA,1,1,0.9,1\n7,3,1,0.9,0\n7,1,1,0.9,2\n7,1,1,0.9,0\n",
    "error_codes": format_table("7,{s},{o},{c},{a}"),
    "verbal_accuracy": format_table(r=KEYS).replace(",1\n", ",Correct\n").replace(",0\n", ",no\n"),
    "signed_accuracy": format_table(r=KEYS).replace(",0\n", ",-1\n"),
    "verbal_confidence": format_table(c=recode("Low", "High confidence")),
    "labelled_confidence": format_table(c=recode("1 - guess", "2 (sure)")),
    "no_stimulus": format_table("7,{r},{c},{a}", "Subj_idx,Response,Confidence,Accuracy"),
    "statconfr": format_table(
        "7,{s},{a},{c}", "participant,stimulus,correct,rating", s=recode(0, 90), c=recode(0, 1)
    ),
    "psychopy": format_table(
        "{s},,['{r}'],{a},{c},7,", PSYCHOPY_HEADER + "\n,space,,,,7,", s=KEYS, r=KEYS
    )
    + "left,,None,0,0.9,7,\nleft,,left,1,None,7,\n",
    "psychopy_loop_columns": format_table(
        "7,{s},{r},{a},{r},{a},{c}",
        "participant,corrAns,key.keys,key.corr,trials.key.keys,trials.key.corr,conf_key.keys",
        c=recode("num_1", "num_2"),
    ),
    "psychopy_go_no_go": format_table(
        "{s},,{r},{a},{c},7,", PSYCHOPY_HEADER, s=KEYS, r=recode("None", "space")
    ),
    "psychopy_correct_key_column": format_table(
        "{s},,{r},{a},{c},7,",
        PSYCHOPY_HEADER.replace("corrAns", "correct"),
        s=recode(0, 1),
        r=recode(0, 1),
    ),
    "psychopy_stimulus_word": format_table(
        "{s},,{r},{a},{c},7,word{c}", PSYCHOPY_HEADER + "stim", s=KEYS, r=KEYS
    ),
    "jspsych_copied_accuracy": format_table(
        "image,1,7,decision,{s}.png,{r},,{a},\nbutton,2,7,rating,Sure?,{c},,{a},{c}",
        JSPSYCH_HEADER.replace("correct_response", "rt") + ",confidence",
        c=recode(0, 1),
    ),
    "jspsych_confidence_column": format_table(
        "image,1,7,decision,a.png,{r},{s},{a},\nslider,2,7,rating,Sure?,{c},,,{c}",
        JSPSYCH_HEADER + ",confidence",
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_measure_equivalent_file(measure_text, name):
    assert measure_text(EQUIVALENT_FILES[name]).rows == [pytest.approx(EXPECTED, abs=1e-5)]


GO_NO_GO = recode("NaN", "1.0")
SWAPPED_CODES = {"codes": ["1=2", "2=1"]}
# Each entry holds the file, the cause in the error, and options that give the expected result.
AMBIGUOUS_FILES = {
    "offset_codes": (
        format_table(**NO_ACCURACY, s=recode(0, 1)),
        "stimuli are 0, 1",
        {"codes": ["0=1", "1=2"]},
    ),
    "swapped_codes": (format_table(**NO_ACCURACY, r=recode(2, 1)), "be swapped", SWAPPED_CODES),
    "swapped_three_codes": (
        format_table(**NO_ACCURACY, s=recode(0, 1)) + "7,2,0,0.9\n" * 90,
        "be swapped",
        None,
    ),
    "offset_four_codes": (
        NO_ACCURACY["header"] + "".join(f"\n7,{s + 1},{r},1" for s, r in np.ndindex(4, 4)),
        "correctness is unknown",
        None,
    ),
    "constant_accuracy": (format_table("7,{s},{r},{c},1"), "contradicts", {"accuracy": "none"}),
    "inverted_accuracy": (format_table("7,{s},{r},{c},{e}"), "count errors", {"accuracy": "none"}),
    "accuracy_as_response": (
        format_table("7,{s},{a},{c},{a}"),
        "--response none to rely",
        {"response": "none"},
    ),
    "blank_errors": (format_table(r=KEYS).replace(",0\n", ",\n"), "never 0", None),
    "go_no_go": (format_table(r=GO_NO_GO), "go/no-go", {"response": "none"}),
    "go_no_go_without_accuracy": (
        format_table(**NO_ACCURACY, r=recode("NaN", 2)),
        "only one response",
        {"codes": ["1=none", "2=2"]},
    ),
    "blank_stimulus": (format_table(s=recode("", 2)), "has one code", {"stimulus": "none"}),
    "error_codes_without_accuracy": (
        format_table("7,{s},{o},{c}", NO_ACCURACY["header"]),
        "correctness is unknown",
        None,
    ),
    "rare_error_codes_without_accuracy": (
        NO_ACCURACY["header"] + "\n7,1,1,1\n7,2,2,2" * 50 + "\n7,1,4,1\n7,2,3,1" * 2,
        "with no errors",
        None,
    ),
    "one_subject_with_other_codes": (
        format_table(**NO_ACCURACY) + format_table("8,{s},{r},{c}", "", r=recode(0, 1)),
        "subject 8 with only one response",
        {"where": ["Subj_idx=7"]},
    ),
    "errors_without_confidence": (re.sub(r"[\d.]+,0\n", ",0\n", CLEAN), "42 rows", None),
    "some_errors_without_confidence": (
        format_table(**NO_ACCURACY) + "7,1,2,\n7,2,1,\n" * 8,
        "16 rows .* no confidence .* depends on correctness",
        {"where": ["Confidence!=NA"]},
    ),
    "one_subject_without_rated_errors": (
        CLEAN + "8,1,1,0.9,1\n8,2,2,0.9,1\n8,1,2,,0\n" * 20,
        "subject 8, because it depends on correctness",
        {"where": ["Subj_idx=7"]},
    ),
    "some_errors_without_accuracy": (
        format_table(r=KEYS) + "7,1,right,0.9,\n7,2,left,0.9,\n" * 8,
        "no accuracy .* depends on correctness",
        {"where": ["Accuracy!=NA"]},
    ),
    "errors_with_none_as_confidence": (
        CLEAN + "7,1,2,None,0\n" * 20,
        "depends on correctness",
        None,
    ),
    "confidence_only_after_yes": (
        re.sub(r"(?m)^(7,.,1),[\d.]+", r"\1,", CLEAN),
        "no confidence would leave subject 7 with only one response",
        None,
    ),
    "confidence_mostly_after_yes": (
        CLEAN + ("7,1,1,,1\n" * 3 + "7,2,1,,0\n") * 10,
        "depends on the response",
        {"where": ["Confidence!=NA"]},
    ),
    "confidence_mostly_after_derived_yes": (
        EQUIVALENT_FILES["statconfr"] + ("7,0,1,\n" * 3 + "7,90,0,\n") * 10,
        "depends on the response",
        {"where": ["rating!=NA"]},
    ),
    "third_response_scored_as_error": (
        CLEAN + "7,1,3,0.9,0\n7,2,3,,0\n" * 10,
        "depends on correctness",
        {"where": ["Response!=3"]},
    ),
    "one_subject_with_other_stimuli": (
        CLEAN + format_table("9,{s},{r},{c},{a}", "") * 2 + "8,3,3,0.9,1\n8,4,3,0.9,0\n" * 3,
        "third stimulus .* of subject 8",
        {"where": ["Subj_idx=7"]},
    ),
    "unreadable_accuracy": (CLEAN.replace(",0\n", ",2\n"), "got 2 on 42", {"accuracy": "none"}),
    "correct_response_as_accuracy": (
        format_table("7,{s},{r},{c}", "subj,correct,resp,conf", recode(*"yn"), recode(*"yn")),
        "both contain n, y",
        {"stimulus": "correct", "accuracy": "none"},
    ),
    "reversed_labels": (
        format_table(c=recode("4 - guess", "1 (very sure)")),
        "--levels 4 1",
        {"levels": ["4", "1"]},
    ),
    "none_as_lowest_level": (
        format_table(c=recode("none", "high")),
        "can be the lowest level",
        {"levels": ["none", "high"]},
    ),
    "none_as_missing_level": (
        format_table(c=recode("low", "high")) + format_table("7,{s},{r},None,{a}", ""),
        "omit none",
        {"levels": ["low", "high"]},
    ),
    "blank_participant": (CLEAN.replace("\n7,", "\n,"), "--subject none", {"subject": "none"}),
    "psychopy_go_no_go_with_blank_keys": (
        format_table("{s},,{r},{a},{c},7,", PSYCHOPY_HEADER, s=KEYS, r=recode("", "space")),
        "--response none",
        {"response": "none"},
    ),
    "jspsych_accuracy_only_on_rating_row": (
        format_table(
            "image,1,7,decision,a.png,{r},,,\nbutton,2,7,rating,Sure?,{c},{s},{a},{c}",
            JSPSYCH_HEADER + ",confidence",
        ),
        "holds the rating",
        {"response": "none"},
    ),
    "merged_subject_cells": (CLEAN.replace("\n7,2", "\n,2"), "subject is missing", None),
    "no_subject_column": (CLEAN.replace("Subj_idx", "Lab"), "no Subj_idx", {"subject": "none"}),
    "negative_sentinel": (CLEAN + "7,1,1,-1,1\n", "missing value", {"scale": (0, 1)}),
    "two_sentinels": (CLEAN + "7,1,1,998,1\n7,1,1,999,1\n", "998, 999 may", {"scale": (0, 1)}),
    "nine": (format_table(c=recode(1, 2)) + "7,1,1,9,1\n", "9 may stand", {"scale": (1, 2)}),
    "bipolar_scale": (
        CLEAN.replace(",1,0.9", ",1,0.1").replace(",1,0.55", ",1,0.45"),
        "--midpoint 0.5",
        {"midpoint": 0.5},
    ),
    "unknown_words": (
        format_table(c=recode("diff", "easy")),
        "--levels",
        {"levels": ["diff", "Easy"]},
    ),
    "word_among_numbers": (
        format_table(c=recode(1, "sure")),
        "sure has no known order",
        {"levels": ["1", "sure"]},
    ),
    "renamed_column": (CLEAN.replace("Confidence", "Bet"), "--confidence", {"confidence": "bet"}),
    "duplicate_column": (
        format_table("7,{s},{r},{c},1", HEADER.replace("Accuracy", "confidence")),
        "could each be",
        {"confidence": "Confidence"},
    ),
    "two_psychopy_components": (
        format_table("7,{s},,,{r},{a},{c}", "subject,corrAns,a.keys,a.corr,b.keys,b.corr,conf"),
        "could each be the response",
        {"response": "b.keys"},
    ),
    "jspsych": (JSPSYCH, "--confidence-rows", {"confidence_rows": "task=rating"}),
    "reordered_header": (CLEAN + "Subj_idx,Response,Stimulus\n", "line 158 is a header", None),
    "unquoted_decimal_comma": (CLEAN.replace(".", ","), "line 2 has more cells", None),
    "thousands": (format_table(c=recode(550, '"1,000"')), "thousands", None),
    "one_quote": (CLEAN.replace("7,2,2", '"7,2,2', 1), "stray quote", None),
    "two_quotes": (BLOCKS.replace(",1\n", ',"\n', 2), "lines 2 to 3", None),
    "utf_16": (CLEAN.encode("utf-16"), "not UTF-8", None),
    "header_only": (HEADER, "no rows", None),
    "empty": ("", "empty", None),
}


@pytest.mark.parametrize("name", AMBIGUOUS_FILES)
def test_measure_ambiguous_file(measure_text, name):
    text, cause, options = AMBIGUOUS_FILES[name]
    with pytest.raises(ss.InputError, match=cause):
        measure_text(text)
    if options:
        assert measure_text(text, **options).rows == [pytest.approx(EXPECTED, abs=1e-5)]


def test_measure_estimation_task(measure_text):
    text = format_table(**NO_ACCURACY, r=lambda r: r + next(COUNTER) / 100)
    with pytest.raises(ss.InputError, match="estimation task") as error:
        measure_text(text)
    assert "--codes" not in str(error.value)


@pytest.mark.parametrize(
    "expression", ["Block!=0", "block != 0.0", "Block==1", "Block>0", "Block>=1", "Block=1"]
)
def test_measure_where_comparison(measure_text, expression):
    assert measure_text(BLOCKS, where=[expression]).rows == [pytest.approx(EXPECTED, abs=1e-5)]


@pytest.mark.parametrize(
    ("where", "trial_count"),
    [(["Block<1"], 20), (["Block<=1"], 176), (["Block!=0", "Confidence>0.6"], 80)],
)
def test_measure_where_trial_count(measure_text, where, trial_count):
    assert measure_text(BLOCKS, where=where).rows[0]["trials"] == trial_count


@pytest.mark.parametrize("subjects", [("a", "A"), ("07", "7"), ("9" * 17 + "1", "9" * 17 + "2")])
def test_measure_where_similar_subjects(measure_text, subjects):
    text = HEADER + "".join(format_table(name + ",{s},{r},{c},{a}", "") for name in subjects)
    rows = measure_text(text, where=[f"Subj_idx!={subjects[0]}"]).rows
    assert [row["subject"] for row in rows] == [subjects[1]]


THREE_ALTERNATIVES = format_table(**NO_ACCURACY) + "7,3,3,0.9\n" * 44


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        *(
            (BLOCKS, {"where": [expression]}, "--where")
            for expression in (
                *("Block~=0", "Block<>0", "Block!==0", "Block=>0", "!Block=0", "Block!=0,2"),
                *("Block", "Block=", "Block>low", "Block=9", "Trial=1"),
            )
        ),
        (format_table(r=KEYS), {"where": ["Response>1"]}, "compares numbers"),
        (CLEAN, {"codes": ["1=1", "1=2", "2=2"]}, "two responses"),
        (CLEAN, {"codes": ["1=1"]}, "no response for stimulus 2"),
        (format_table(r=KEYS), {"codes": ["1=lef", "2=right"]}, "lef, which never occurs"),
        (CLEAN, SWAPPED_CODES, "contradicts --codes"),
        (CLEAN, SWAPPED_CODES | {"response": "none"}, "--codes needs"),
        (CLEAN, {"subject": ""}, "subject: String should"),
        (CLEAN, {"accuracy": "Response"}, "both accuracy and response"),
        (format_table("7,{s},{r},{c},"), {"accuracy": "Accuracy"}, "no values"),
        (CLEAN, {"levels": ["0.55", "0.7"]}, "omits confidence 0.9"),
        (CLEAN, {"levels": ["0.55", "0.9", "0.90"]}, "distinct"),
        (CLEAN, {"levels": ["0.55", "0.9"], "certainty": 2}, "ranks"),
        (format_table(c=recode("low", "high")), {"certainty": 2}, "needs numeric"),
        (CLEAN, {"certainty": 100}, "does not fit"),
        (CLEAN, {"certainty": 1, "midpoint": 0.7}, "needs --midpoint"),
        (THREE_ALTERNATIVES, {"bins": 3}, "--bins applies"),
        (THREE_ALTERNATIVES, {"pad": 0}, "--pad applies"),
        (JSPSYCH, {"confidence_rows": "task=confidence"}, "matches no row"),
        (JSPSYCH, {"confidence_rows": "task!=decision"}, "its own decision"),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_measure_inapplicable_option(measure_text, text, options, cause):
    with pytest.raises(ss.InputError, match=cause):
        measure_text(text, **options)


def test_measure_filtered_decision_with_rating_row(measure_text):
    text = JSPSYCH + "image,4,7,practice,a.png,left,left,1\nsurvey-likert,5,7,rating,,0,,\n"
    rows = measure_text(text, confidence_rows="task=rating", where=["task=decision"]).rows
    assert rows == [pytest.approx(EXPECTED, abs=1e-5)]


def test_measure_notes_excluded_rows(measure_text):
    rows, notes = measure_text(CLEAN + "7,1,1,NaN,1\n7,1,1,unsure,1\n8,2,,0.9,\n")
    assert [(row["subject"], row["trials"]) for row in rows] == [("7", 156), ("8", 0)]
    assert rows[1]["accuracy"] is rows[1]["meta_d"] is None
    for expected in (
        "no confidence: line 158",
        "(unsure): line 159",
        "no response: line 160",
        "2 levels from 0.55 to 0.9",
        "subject 8",
    ):
        assert expected in " ".join(notes)


def test_measure_subject_at_ceiling_with_timeouts(measure_text):
    text = CLEAN + ("8,1,1,0.9,1\n8,2,2,0.55,1\n" * 3 + "8,1,NaN,0.9,0\n") * 10
    rows = measure_text(text).rows
    assert [(row["trials"], row["accuracy"]) for row in rows] == [(156, 114 / 156), (60, 1)]


def test_measure_subject_without_stimuli(measure_text):
    rows = measure_text(CLEAN + "8,,1,0.9,\n" * 2).rows
    assert [(row["subject"], row["trials"]) for row in rows] == [("7", 156), ("8", 0)]


def test_measure_third_response_as_error(measure_text):
    (row,) = measure_text(CLEAN + "7,1,3,0.9,0\n" * 20, response="none").rows
    assert row["accuracy"] == 114 / 176


def test_measure_three_alternatives(measure_text):
    (row,) = measure_text(THREE_ALTERNATIVES).rows
    assert (row["accuracy"], row["d_prime"], row["meta_d"]) == (158 / 200, None, None)
    assert row["auroc2"] > 0.6


def test_measure_three_alternatives_with_contradictory_accuracy(measure_text):
    with pytest.raises(ss.InputError, match="contradicts stimulus and response on 10 rows"):
        measure_text(CLEAN + "7,3,3,0.9,1\n" * 34 + "7,3,3,0.9,0\n" * 10)


def test_measure_subject_with_reversed_keys(measure_text):
    text = format_table(**NO_ACCURACY) + format_table("8,{s},{r},{c}", "", r=recode(2, 1))
    assert "Subject 8 is far below chance" in measure_text(text).notes[0]


def test_measure_pooled_conditions(measure_text):
    assert (
        "Condition 0, 1 are pooled" in measure_text(BLOCKS.replace("Block", "Condition")).notes[0]
    )


@pytest.mark.parametrize(
    ("text", "midpoint"),
    [(CLEAN, None), (CLEAN, 0.55), (AMBIGUOUS_FILES["bipolar_scale"][0], 0.5)],
    ids=["no_midpoint", "unipolar", "bipolar"],
)
def test_measure_certainty(measure_text, text, midpoint):
    (row,) = measure_text(text, certainty=1, midpoint=midpoint).rows
    assert row["calibration_error"] == pytest.approx((abs(65 - 72) + abs(49 - 41.8)) / 156)


def test_measure_intervals(measure_text):
    (row,) = measure_text(CLEAN, certainty=1, intervals=True).rows
    assert len(row["intervals"]) == 7
    assert all(low < row[name] < high for name, (low, high) in row["intervals"].items())


def test_measure_memory_with_long_subject_id(measure_text):
    text = CLEAN + format_table(header="") * 10 + "x" * 20_000 + ",1,1,0.9,1\n"
    measure_text(CLEAN)  # excludes imports from the peak
    tracemalloc.start()
    try:
        rows = measure_text(text).rows
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(rows[1]["subject"]) == 20_000
    assert peak_bytes < 15 * len(text)


@pytest.mark.parametrize(
    ("module", "name", "limit"),
    [
        (csv_table, "MAX_FILE_BYTES", len(CLEAN)),
        (csv_table, "MAX_ROW_COUNT", 156),
        (csv_table, "MAX_LINE_LENGTH", len(HEADER) + 1),
        (reader, "MAX_SUBJECT_COUNT", 1),
    ],
)
def test_measure_at_limit(measure_text, monkeypatch, module, name, limit):
    monkeypatch.setattr(module, name, limit)
    assert measure_text(CLEAN).rows[0]["trials"] == 156
    monkeypatch.setattr(module, name, limit - 1)
    with pytest.raises(ss.InputError, match=r"exceeds|the limit is"):
        measure_text(CLEAN)


@pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="needs Confidence Database files")
@pytest.mark.parametrize(("name", "subject_count"), [("Hu_2017", 35), ("Clark_unpub", 16)])
def test_measure_confidence_database_file(name, subject_count):
    path = DATA_DIRECTORY / f"data_{name}.csv"
    rows = ss.measure(path, accuracy="none").rows
    with path.open() as file:
        correct_count = [row["Accuracy"] for row in csv.DictReader(file)].count("1")
    assert len(rows) == subject_count
    assert sum(row["accuracy"] * row["trials"] for row in rows) == pytest.approx(correct_count)
    assert 0.7 < np.median([row["m_ratio"] for row in rows]) < 1.3
    assert ss.measure(path).rows == rows


def run_command(monkeypatch, arguments, encoding="utf-8"):
    """Return the output of a command whose standard streams have a strict `encoding`."""
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stream)
        patch.setattr("sys.stderr", stream)
        assert main(list(map(str, arguments))) == 0
    return stream.buffer.getvalue().decode(encoding)


def test_measure_command_on_cp1252_stdout(tmp_path, monkeypatch):
    path = tmp_path / "被験者.csv"
    path.write_text(CLEAN.replace("\n7,", "\nZoë李,") + "王,1,1,0.9,1\n", "utf-8")
    output = run_command(monkeypatch, ["measure", path], "cp1252")
    assert r"Zoë\u674e" in output
    assert r"subject \u738b" in output
    output = run_command(monkeypatch, ["measure", path, "--json"], "cp1252")
    assert json.loads(output[output.index("[") :])[0]["subject"] == "Zoë李"


def test_measure_command_with_long_subject_ids(tmp_path, monkeypatch):
    subjects = [f"{'x' * 30}{digit}{'y' * 30}" for digit in "12"] + ["z" * 40 + "3", "\x1b[2J"]
    path = tmp_path / "trials.csv"
    path.write_text(HEADER + "".join(format_table(s + ",{s},{r},{c},{a}", "") for s in subjects))
    output = run_command(monkeypatch, ["measure", path])
    for label in "yyy #1", "yyy #2", "zzz3", r"\x1b[2J":
        assert label in output
    assert "\x1b" not in output


@pytest.mark.filterwarnings("error:Glyph")
def test_compare_command_with_escape_codes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = {"measure": "m\x1b[1m", "condition": "c", "method": "a\x07", "value": 1}
    directories = [Path("plain"), Path("\x1b[2J")]
    for directory in directories:
        directory.mkdir()
        (directory / "config.json").write_text("{}")
        (directory / "table.json").write_text(json.dumps([result | {"low": 0, "high": 2}]))
    output = run_command(monkeypatch, ["compare", *directories, "--out", "out\x1b[3m"])
    assert r"\x1b[2J" in output
    assert not {"\x1b", "\x07"} & set(output)


@pytest.mark.slow
def test_sit_command_output_is_measurable(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("people.csv").write_text(CLEAN)
    assert main(["sit", "robots.csv", "--subjects", "2", "--trials", "160"]) == 0
    assert main(["sit", "people.csv"]) == 2
    assert main(["measure", "robots.csv"]) == 0
    assert "4 quantile bins" in capsys.readouterr().out
    assert main(["measure", "people.csv", "robots.csv", "--json", "--chart", "all.png"]) == 0
    person, novice, expert = json.loads(capsys.readouterr().out)
    assert (person["file"], novice["trials"]) == ("people.csv", 160)
    assert expert["d_prime"] > novice["d_prime"] + 1
    assert expert["auroc2"] > 0.7
    with Image.open("all.png") as chart:
        assert chart.width > 600
