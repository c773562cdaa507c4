"""The folded tower against the textbook one, which looks each value up and concatenates."""

import numpy as np
import pytest
import torch
from logs import learner_after, prepared_for, records_of, write_log

from distrec.features.layout import EMPTY, UNKNOWN
from distrec.models.blocks.batch import Batch, fetch


def rows_of(fields, place, batch):
    """For each row of the batch, a matrix with a [vector, weight] for each member of one field."""
    field = fields.fields[place]
    first = int(fields.first_row[fields.field_of_slot == field.index][0])
    replicated = torch.cat([fields.vectors, fields.weights], 1)
    for row, codes in enumerate(batch.codes[:, field.slots].long()):
        if field.large and codes[0] > UNKNOWN:
            fetched = batch.fetched[field.name]
            own = fetched.rows[row, None] if fetched.owners is None else fetched.rows[fetched.owners == row]
            yield own[:, : fields.dim + 1]
        else:
            yield replicated[first + codes[codes != EMPTY]]


def textbook_inputs(fields, batch):
    """The fields' vectors side by side, the bi-interaction pair by pair, and the linear term."""
    by_field = [list(rows_of(fields, place, batch)) for place in range(len(fields.fields))]
    joined, pairs, linear = [], [], []
    for row in zip(*by_field, strict=True):
        joined.append(torch.cat([members[:, :-1].sum(0) for members in row]))
        terms = torch.cat(row)
        first, second = torch.triu_indices(len(terms), len(terms), offset=1)
        pairs.append((terms[first, :-1] * terms[second, :-1]).sum(0))
        linear.append(terms[:, -1].sum())
    return torch.stack(joined), torch.stack(pairs), torch.stack(linear)


def textbook_cccc(model, batch):
    linear = model.bias + textbook_inputs(model.context, batch)[2]
    vectors = []
    for side in (model.user, model.item):
        joined, pairs, own_linear = textbook_inputs(side.features, batch)
        layer = side.first_layer
        weights = torch.cat([layer.field_weights.flatten(0, 1), layer.pair_weights])
        content = side.norms[0](torch.cat([joined, pairs], 1) @ weights + layer.bias)
        for later, norm in zip(side.later_layers, side.norms[1:], strict=True):
            content = norm(later(content.relu()))
        field, dim = side.id.spec.field, side.id.spec.dim
        identity = batch.fetched[field.name].rows * (batch.codes[:, field.slots] != UNKNOWN)
        both = torch.stack([identity[:, :dim], content])
        shares = (model.attention.layer(both).tanh() @ model.attention.head).softmax(0)
        vectors.append([(shares[..., None] * both).sum(0), *both])
        linear = linear + own_linear + identity[:, dim]
    return torch.stack([linear + (user * item).sum(1) for user, item in zip(*vectors, strict=True)])


@pytest.mark.parametrize("hidden", ["[]", "[12]"])
def test_folded_equals_textbook_in_outputs_and_gradients(tmp_path, hidden):
    settings = ("model.name=cccc", f"model.hidden={hidden}", "model.gamma=1")
    config, prepared = prepared_for(write_log(tmp_path), *settings)
    layout, learner = prepared.layout, learner_after(20, config, prepared)
    assert {field.kind for field in layout.fields if field.large} == {"id", "category", "set", "cross"}
    codes = records_of(prepared)[:60].codes
    shown = layout.hide(codes, np.random.default_rng(0).random((60, len(layout.fields))) < 0.2)
    batch = Batch(torch.from_numpy(shown), fetch(learner.tables, codes, torch.device("cpu")))
    model = learner.model.train()
    leaves = [*model.parameters(), *(fetched.rows.requires_grad_() for fetched in batch.fetched.values())]
    leaves = [leaf for leaf in leaves if leaf.numel()]

    folded, textbook = model(batch), textbook_cccc(model, batch)
    torch.testing.assert_close(folded, textbook, atol=1e-5, rtol=1e-4)
    upstream = torch.randn(folded.shape, generator=torch.Generator().manual_seed(0))
    gradients = [torch.autograd.grad(outputs, leaves, upstream) for outputs in (folded, textbook)]
    for got, expected in zip(*gradients, strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(got, expected, atol=1e-4 * float(expected.abs().max()), rtol=0)
