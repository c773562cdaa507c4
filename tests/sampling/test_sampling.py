import itertools
import math

import numpy as np
import pytest
import torch
from logs import OTHER_KINDS, learner_after, prepared_for, records_of, write_log

from distrec.config import Sampling
from distrec.distributed import Workers
from distrec.hashing import random_bits
from distrec.models import MODELS
from distrec.models.blocks.batch import Noise
from distrec.sampling import Masks, Sampler, ratio_at, stage_at, weights_at
from distrec.tasks.pointwise.scorer import importance, relevance

DRAWS = 200_000


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("sampling"))


@pytest.fixture(scope="module")
def layout(log):
    return prepared_for(log)[1].layout


def exact_rates(rate, weights):
    """Each field's chance to be hidden, summed over every order of drawing."""
    count, rates = len(weights), np.zeros(len(weights))
    for lost in range(count + 1):
        for order in itertools.permutations(range(count), lost):
            chance = math.comb(count, lost) * rate**lost * (1 - rate) ** (count - lost)
            for place, field in enumerate(order):
                chance *= weights[field] / (weights.sum() - weights[list(order[:place])].sum())
            rates[list(order)] += chance
    return rates


def test_equal_weights_give_an_independent_coin_for_each_value():
    hidden = np.zeros((DRAWS, 7), bool)
    Masks([1, 2, 3, 4, 6], 0.3).draw(random_bits(np.arange(DRAWS)), hidden)
    assert hidden.mean(0) == pytest.approx([0, 0.3, 0.3, 0.3, 0.3, 0, 0.3], abs=0.004)
    assert np.corrcoef(hidden[:, [1, 2, 3, 4, 6]].T) == pytest.approx(np.eye(5), abs=0.01)


def test_the_ratio_follows_equation_2():
    assert [ratio_at(stage, 0.2) for stage in (1, 10, 20, 70)] == pytest.approx([0.105, 0.15, 0.2, 0.2])
    assert ratio_at(1, 0.05) == 0.05


def test_the_weights_follow_equation_3():
    importances = np.array([0.6, 0.25, 0.1, 0.05])
    # The threshold is 0.131, 0.550 and 1.048 of the largest importance in stages 1, 3 and 6.
    for stage, spared in {1: [0.06, 0.025, 0.01, 0.05], 3: [0.06, 0.25, 0.1, 0.05], 6: importances}.items():
        assert weights_at(stage, importances) == pytest.approx(np.array(spared) / sum(spared))


def test_stages_are_epochs_in_a_long_run_and_fit_into_a_short_one():
    assert [stage_at(step, 10, 50) for step in (0, 9, 10, 499)] == [1, 1, 2, 50]
    assert sorted({stage_at(step, 100, 1) for step in range(100)}) == list(range(1, 21))


@pytest.mark.parametrize("stage", [1, 3, 20])
def test_adaptive_masks_are_drawn_at_the_papers_rates(layout, stage):
    importances = np.array([0.5, 0.2, 0.15, 0.1, 0.04, 0.01])
    sampler = Sampler(layout, Sampling(strategy="adaptive", max_ratio=0.3, cold_ratio=0.15), seed=0)
    sampler.enter_stage(stage, lambda fields: importances)
    rates = sampler.hidden(0, np.arange(DRAWS)).mean(0)
    content = rates[[field.index for field in layout.given("user", "item")]]
    assert content == pytest.approx(
        exact_rates(ratio_at(stage, 0.3), weights_at(stage, importances)), abs=0.004
    )
    assert content.mean() == pytest.approx(0.1 + stage * 0.2 / 20, abs=0.002)
    assert rates[:2] == pytest.approx(0.15, abs=0.003)


@pytest.mark.parametrize(("strategy", "rate"), [("random", 0.3), ("none", 0)])
def test_the_other_strategies_keep_one_rate(layout, strategy, rate):
    sampler = Sampler(layout, Sampling(strategy=strategy, max_ratio=0.3), seed=0)
    sampler.enter_stage(1, pytest.fail)
    rates = sampler.hidden(0, np.arange(DRAWS)).mean(0)
    assert rates[[field.index for field in layout.given("user", "item")]] == pytest.approx(rate, abs=0.004)


def test_masks_follow_from_the_seed_the_step_and_the_position(layout):
    sampler = Sampler(layout, Sampling(), seed=0)
    masks = sampler.hidden(5, np.arange(100))
    assert (sampler.hidden(5, np.arange(40, 100)) == masks[40:]).all()
    assert (sampler.hidden(6, np.arange(100)) != masks).any()
    assert (Sampler(layout, Sampling(), seed=1).hidden(5, np.arange(100)) != masks).any()


def test_dropout_keeps_the_mean_and_is_fresh_at_each_use():
    noise, like = Noise(0, 0, torch.device("cpu")), torch.empty(4096, 64)
    first, second = noise.dropout_mask(like, 0.2), noise.dropout_mask(like, 0.2)
    assert (float((first == 0).float().mean()), float(first.mean())) == pytest.approx((0.2, 1), abs=0.003)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.04, abs=0.003)


@pytest.mark.parametrize("model", [*(f"name={name}" for name in MODELS), "name=cccc model.hidden=[12]"])
def test_relevance_is_conserved(log, model):
    config, prepared = prepared_for(log, *OTHER_KINDS, *f"model.{model}".split())
    learner, codes = learner_after(60, config, prepared), records_of(prepared)[:200].codes
    for name, parameter in learner.model.named_parameters():
        if name.endswith("bias"):  # A bias keeps its own relevance, so without any the fields have it all.
            parameter.data.zero_()
    outputs = learner.scorer.score(codes) - learner.scorer.scale.centre
    assert outputs.std() > 0.3
    assert relevance(learner.scorer, prepared.layout, codes).sum(1).numpy() == pytest.approx(
        outputs, abs=1e-4
    )


@pytest.mark.parametrize("model", MODELS)
def test_relevance_finds_the_planted_field(log, model):
    # With a row for each of their values, these two would be memorised, and so rightly be relevant too.
    pooled = ("item.features.author=category", "item.features.words=set")
    config, prepared = prepared_for(log, f"model.name={model}", *pooled)
    learner, features = learner_after(150, config, prepared), prepared.layout.given("user", "item")
    shares = importance(
        learner.scorer, prepared.layout, records_of(prepared), Workers(), [f.index for f in features]
    )
    assert shares.sum() == pytest.approx(1)
    assert features[shares.argmax()].name == "genre"
    assert shares.max() > 2 * np.sort(shares)[-2]
