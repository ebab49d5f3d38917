"""Reads CSV tables of trials with confidence ratings, and measures each subject.

`summary.measure` is the entry point. It calls `reader.read_trials`, which runs these stages:

1. `csv_table`, `columns`: find the header, assign columns to roles, and read them as `Categorical`.
2. `rating_rows`, `filters`: join ratings that have their own row, and apply `--where`.
3. `ratings`: convert confidence to numbers.
4. `accuracy`, `response_codes`, `correctness`: decide which responses are correct.
5. `selection_bias`: reject the file if the rows in the `exclusions` log would bias a measure.
"""
