"""The arithmetic of the table that `make bench` prints."""

from tools.bench.table import Row, summarize


def test_the_ratio_is_the_median_of_each_runs_own_ratio():
    runs = [Row("A", ours, "ms", "peer", peer) for ours, peer in ((1., 4.), (2., 1.), (3., 6.))]
    assert summarize(runs) == "| A | 2.00 ms | peer: 4.00 ms | 0.50× (0.25–2.00) |"


def test_a_row_with_no_peer_gives_the_spread_of_its_figure():
    runs = [Row("A", ours, "% of a core") for ours in (1.5, 0.25, 12.0)]
    assert summarize(runs) == "| A | 1.50% of a core (0.25–12.0) | | |"
