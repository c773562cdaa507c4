"""The solver, top-k, the ranking metrics and the autoencoders' losses, each against its textbook form."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.metrics import ndcg_score

from distrec.csr import csr_from_counts
from distrec.embeddings.plain import PlainTables
from distrec.evaluation.ranking import top_k, user_metrics
from distrec.features.layout import Layout
from distrec.tasks.ranking.models.autoencoders import squared_error
from distrec.tasks.ranking.models.batch import Corruption, make_batch
from distrec.tasks.ranking.models.dha import DHANetwork, FusionSettings
from distrec.tasks.ranking.models.sources import Entities, SideSpec
from distrec.tasks.ranking.solver import Confidence, Solver

SEEDS, CPU = st.integers(0, 10**6), torch.device("cpu")


def problem(seed):
    random = np.random.default_rng(seed)
    rows, others, dim = random.integers(1, 40), random.integers(1, 60), random.integers(1, 20)
    extra = (random.random((rows, others)) < random.random()) * random.exponential(5, (rows, others))
    root = random.normal(size=(dim, dim))
    arrays = [random.normal(size=(count, dim)) for count in (rows, others, rows)]
    precision = root @ root.T / dim + 0.5 * np.eye(dim)
    return extra.astype(np.float32), *(torch.tensor(it, dtype=torch.float32) for it in (*arrays, precision))


def objective(extra, factors, others, prior_terms, precision):
    factors, extra = factors.double(), torch.from_numpy(extra)
    errors = (1 + extra) * ((extra > 0).double() - factors @ others.double().T) ** 2
    return (
        errors.sum(1) + (factors @ precision.double() * factors).sum(1) - 2 * (prior_terms * factors).sum(1)
    )


@given(SEEDS)
def test_the_factor_update_agrees_with_a_dense_solve(seed):
    extra, _, others, prior_terms, precision = problem(seed)
    solved = Solver(others, precision).solve(csr_array(extra), prior_terms)
    others = others.double().numpy()
    for row, own in enumerate(extra):
        matrix = others.T @ ((1 + own)[:, None] * others) + precision.numpy()
        exact = np.linalg.solve(matrix, others.T @ ((1 + own) * (own > 0)) + prior_terms[row].numpy())
        assert solved[row].numpy() == pytest.approx(exact, abs=1e-4)


@given(SEEDS)
def test_the_factor_update_never_raises_the_objective(seed):
    extra, factors, others, prior_terms, precision = problem(seed)
    values = [objective(extra, factors, others, prior_terms, precision)]
    for _ in range(4):
        Solver(others, precision).improve(factors, csr_array(extra), prior_terms)
        values.append(objective(extra, factors, others, prior_terms, precision))
    assert (torch.stack(values).diff(dim=0) <= 1e-5).all()
    assert (values[1] < values[0]).all()


@given(SEEDS, st.integers(1, 80))
def test_top_k_equals_brute_force_with_ties_going_to_the_earlier_item(seed, k):
    random = np.random.default_rng(seed)
    users, items = (random.integers(-2, 3, (random.integers(1, 70), 3)).astype(np.float32) for _ in range(2))
    barred = random.random((len(users), len(items))) < random.random()
    best, scores = top_k(users, items, csr_array(barred), k, block=(4, random.integers(1, 50)))

    all_scores = np.where(barred, -np.inf, users @ items.T)
    order = np.argsort(-all_scores, axis=1, kind="stable")[:, :k]
    assert (scores == np.take_along_axis(all_scores, order, 1)).all()
    assert (best == np.where(np.isfinite(scores), order, -1)).all()


@given(SEEDS)
def test_ranking_metrics_equal_their_definitions(seed):
    random = np.random.default_rng(seed)
    scores, relevant = random.random((5, 300)), random.random((5, 300)) < random.random() ** 2
    relevant[:, 0] = True
    ranked = np.argsort(-scores)[:, :100]
    precision, recall, ndcg = user_metrics(ranked, csr_array(relevant))
    assert ndcg.mean() == pytest.approx(ndcg_score(relevant, scores, k=100))
    for user, wanted in enumerate(relevant):
        places = [place for place, item in enumerate(ranked[user], 1) if wanted[item]]
        assert recall[user] == pytest.approx(len(places) / wanted.sum())
        assert precision[user] == pytest.approx(
            sum(hits / place for hits, place in enumerate(places, 1)) / min(wanted.sum(), 100)
        )


def network_of(columns, length, widths):
    shape = SideSpec("user", Layout(()).plus("user", "user", "id", 1), columns, 0.0)
    torch.manual_seed(0)
    network = DHANetwork(shape, {shape.pairs("own", length): widths}, FusionSettings(dim=4))
    weights = [torch.randn(spec.field.size, spec.width) * 0.3 for spec in network.specs]
    return network, PlainTables(network.specs, weights), weights


def entities_of(network, rows):
    columns = np.concatenate(rows)
    pairs = csr_from_counts(
        np.array(list(map(len, rows))), columns, np.ones(len(columns)), network.sources[0].size
    )
    return Entities(np.arange(len(rows)), {"own": network.sources[0].entries(None, pairs)})


@pytest.mark.parametrize(("length", "uses_order"), [(5, True), (0, False)])
def test_the_sequence_encoder_uses_order_and_the_stacked_one_does_not(length, uses_order):
    network, tables, _ = network_of(9, length, [8, 6])
    rows = [[1, 2, 3], [3, 2, 1], [1, 2, 3], [4, 5, 6, 7, 8], [4, 5, 6, 7, 8, 1]]
    codes = network.encode(make_batch(network.sources, tables, entities_of(network, rows), CPU))
    alone = network.encode(make_batch(network.sources, tables, entities_of(network, rows[:1]), CPU))
    assert ((codes[0] - codes[1]).abs().max() > 1e-2) == uses_order
    torch.testing.assert_close(codes[[0, 2]], alone.expand(2, -1))
    assert torch.allclose(codes[3], codes[4]) == uses_order  # Only the latest tokens are read.


def test_the_sequence_decoder_learns_to_say_the_tokens_in_order():
    network, tables, _ = network_of(6, 4, [16])
    rows = [list(np.random.default_rng(seed).permutation(6)[:4]) for seed in range(16)]
    entities, nothing = entities_of(network, rows), Corruption(np.zeros((16, 1), bool))
    backwards = entities_of(network, [row[::-1] for row in rows])
    fed, reversed_fed = (
        make_batch(network.sources, tables, it, CPU, nothing, {"own": np.ones(6)})
        for it in (entities, backwards)
    )
    optimiser, branch = torch.optim.Adam(network.parameters(), 0.02), network.branches[0]
    for _ in range(150):
        optimiser.zero_grad()
        branch.layer_loss(fed, 0).mean().backward()
        optimiser.step()
    assert branch.loss(fed, branch.encode(fed)).mean() < 0.1
    assert branch.loss(reversed_fed, branch.encode(fed)).mean() > 1


def test_the_sampled_reconstruction_loss_is_the_dense_one_on_average():
    network, tables, weights = network_of(200, 0, [7])
    random = np.random.default_rng(0)
    rows = [random.choice(200, count, replace=False) for count in (1, 30, 120)]
    entities, hidden, wanted = entities_of(network, rows), torch.randn(3, 7), torch.zeros(3, 200)
    for row, columns in enumerate(rows):
        wanted[row, columns] = len(columns) ** -0.5
    dense = (hidden @ weights[1][:, :7].T / 7**0.5 + weights[1][:, 7] - wanted).square().sum(1)

    def sampled(step, chances):
        nothing = Corruption(np.zeros((3, 1), bool), 0.0, (step,))
        fed = make_batch(network.sources, tables, entities, CPU, nothing, {"own": chances})
        return squared_error(fed.inputs["own"], hidden).detach()

    torch.testing.assert_close(sampled(0, np.ones(200)), dense)
    chances = random.uniform(0.05, 0.5, 200)
    torch.testing.assert_close(
        torch.stack([sampled(it, chances) for it in range(400)]).mean(0), dense, rtol=0.05, atol=0
    )


def test_counts_and_recency_raise_the_confidence():
    extra = Confidence(mean_weight=2.0, half_life=0.1, gain=3.0).extra
    assert extra(np.array([0, 2, 6, 2, 2]), np.array([0, 0, 0, 0.1, 0.2])) == pytest.approx(
        [0, 3, 6, 1.5, 0.75]
    )
