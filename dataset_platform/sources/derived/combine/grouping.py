"""Which rows belong together when any of several keys may link them, directly or through other rows."""

import polars as pl


def connected_components(count: int, links: pl.DataFrame) -> pl.Series:
    """For each of `count` rows, the first row of its group. `links` has two columns of row numbers.

    In each round every group joins the lowest one that it is linked to, so even a long chain takes few rounds.
    """
    groups = pl.int_range(count, eager=True)
    left, right = links.get_columns()
    while len(left):
        ends = pl.DataFrame({"a": groups.gather(left), "b": groups.gather(right)}).filter(pl.col("a") != pl.col("b"))
        joins = ends.group_by(high=pl.max_horizontal("a", "b")).agg(low=pl.min_horizontal("a", "b").min())
        groups = groups.scatter(joins["high"], joins["low"])
        while not (roots := groups.gather(groups)).equals(groups):
            groups = roots
        left, right = ends.get_columns()
    return groups
