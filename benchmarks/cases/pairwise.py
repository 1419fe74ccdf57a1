"""Many exact distances. The error is the largest relative difference from POT's, on a sample for the large matrix.

For neighbours it is infinite unless they are the same ones, and the time is for all the queries.
"""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.harness import Case, Contender

QUERIES, K = 4, 10


def digits(count):
    return data.digits(count).reshape(count, -1), np.indices((28, 28), float).reshape(2, -1).T, 2


def documents():
    """Simulated bags of words on 20 topics, over 20,000 word vectors in 300 dimensions, with Zipf frequencies."""
    from scipy.sparse import csr_array

    random, words = np.random.default_rng(0), 20_000
    topics = np.arange(words) % 20
    vectors = random.normal(0, 0.5, (20, 300))[topics] + random.normal(size=(words, 300))
    usual, rows = 1 / np.arange(10, words + 10), []
    for topic in random.integers(20, size=5000):
        odds = usual * np.where(topics == topic, 20, 1)
        rows.append(random.choice(words, random.integers(20, 100), p=odds / odds.sum()))
    owners = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    return csr_array((np.ones(len(owners)), (owners, np.concatenate(rows))), (len(rows), words)), vectors, 1


def geometry_of(given):
    import monge

    return monge.Points(given[1], p=given[2])


def pot_loop(given, pairs):
    """It drops the empty bins, and takes each query's costs to all the bins once."""
    import ot
    from scipy.sparse import csr_array

    (measures, points, p), values, latest = given, [], None
    measures = csr_array(measures)
    bins, masses = (np.split(array, measures.indptr[1:-1]) for array in (measures.indices, measures.data))
    masses = [some / some.sum() for some in masses]
    for i, j in pairs:
        if i != latest:
            latest, costs = i, ot.dist(points[bins[i]], points, "sqeuclidean" if p == 2 else "euclidean")
        values.append(ot.emd2(masses[i], masses[j], costs[:, bins[j]], check_marginals=False))
    return np.array(values) ** (1 / p)


def our_matrix(given, effort):
    import monge

    return lambda: monge.pairwise(geometry_of(given), given[0])[np.triu_indices(len(given[0]), 1)]


def pot_matrix(given, effort):
    return lambda: pot_loop(given, zip(*np.triu_indices(len(given[0]), 1), strict=True))


def sampled_error(given, _, values):
    rows, columns = np.triu_indices(len(given[0]), 1)
    step = len(rows) // 300
    return np.abs(values[::step] / pot_loop(given, zip(rows[::step], columns[::step], strict=True)) - 1).max()


def our_neighbours(given, effort):
    import monge

    return lambda: monge.nearest(geometry_of(given), given[0][:QUERIES], given[0][QUERIES:], k=K)


def pot_neighbours(given, effort=None):
    def run():
        pairs = ((i, j) for i in range(QUERIES) for j in range(QUERIES, given[0].shape[0]))
        distances = pot_loop(given, pairs).reshape(QUERIES, -1)
        return np.sort(distances)[:, :K], np.argsort(distances)[:, :K]

    return run


def neighbour_error(given, expected, found):
    return np.abs(found[0] / expected[0] - 1).max() if np.array_equal(found[1], expected[1]) else np.inf


CASES = [
    Case(
        "pairwise, 200 digits",
        partial(digits, 200),
        sampled_error,
        Contender("monge", our_matrix),
        [Contender("POT loop", pot_matrix, compiles=False)],
        goal=1e-7,
        speedup=5,
    ),
    *(
        Case(
            f"10 nearest of 5,000 {name}",
            given,
            neighbour_error,
            Contender("monge", our_neighbours),
            [Contender("POT loop", pot_neighbours, compiles=False)],
            lambda given: pot_neighbours(given)(),
            1e-7,
            30,
        )
        for name, given in (("digits", partial(digits, 5000)), ("documents", documents))
    ),
]
