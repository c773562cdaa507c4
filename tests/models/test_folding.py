"""The folded tower against the textbook one, which looks each value up and concatenates."""

import numpy as np
import pytest
import torch
from logs import OTHER_KINDS, learner_after, prepared_for, records_of, write_log

from distrec.features.layout import EMPTY, UNKNOWN
from distrec.models.blocks.batch import Batch, fetch


def rows_of(fields, place, batch):
    """For each row of the batch, a matrix with a [vector, weight] for each member of one field."""
    field = fields.fields[place]
    first = int(fields.first_row[fields.field_of_slot == field.index][0])
    replicated = torch.cat([fields.vectors, fields.weights], 1)
    for row, codes in enumerate(batch.codes[:, field.slots].long()):
        if field.kind == "vector" and codes[0] > UNKNOWN:
            numbers = batch.codes[row, field.slots][1:].view(torch.float32)
            yield torch.stack([replicated[first + 1], numbers @ fields.direct[str(place)].projection])
        elif field.large and codes[0] > UNKNOWN:
            fetched = batch.fetched[field.name]
            own = fetched.rows[[row] if fetched.places is None else fetched.places[row, codes > UNKNOWN]]
            if field.kind == "sequence":
                weights = torch.arange(1, len(own) + 1) ** -0.5
                own = (weights / weights.norm())[None] @ own
            yield torch.cat([own[:, : fields.dim], own[:, fields.dim, None] * (0.1 if fields.dim else 1)], 1)
        else:
            codes = codes[:1] if field.kind == "vector" else codes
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


def textbook_layers(first, later, fields, batch):
    joined, pairs, linear = textbook_inputs(fields, batch)
    values = first.bias
    if first.field_weights is not None:
        values = values + joined @ first.field_weights.flatten(0, 1)
    if first.pair_weights is not None:
        values = values + pairs @ first.pair_weights
    for norm, layer in zip(later.norms, later.layers, strict=True):
        values = layer(norm(values).relu())
    return values, linear


def textbook_cccc(model, batch):
    linear = model.bias + (textbook_inputs(model.context, batch)[2] if model.context.fields else 0)
    vectors = []
    for side in (model.user, model.item):
        content, own_linear = textbook_layers(side.first_layer, side.later_layers, side.features, batch)
        field, dim = side.id.spec.field, side.id.spec.dim
        identity = batch.fetched[field.name].rows * (batch.codes[:, field.slots] != UNKNOWN)
        both = torch.stack([identity[:, :dim], side.norm(content)])
        shares = (model.attention.layer(both).tanh() @ model.attention.head).softmax(0)
        vectors.append([(shares[..., None] * both).sum(0), *both])
        linear = linear + own_linear * side.linear + identity[:, dim] * 0.1
    return torch.stack([linear + (user * item).sum(1) for user, item in zip(*vectors, strict=True)])


def textbook_wide_deep(model, batch):
    deep, linear = textbook_layers(model.first_layer, model.later_layers, model.fields, batch)
    return deep[:, 0] + linear + textbook_inputs(model.crosses, batch)[2]


def trained_batch(tmp_path, *overrides):
    config, prepared = prepared_for(write_log(tmp_path), *OTHER_KINDS, *overrides)
    layout, learner = prepared.layout, learner_after(20, config, prepared)
    assert {field.kind for field in layout.fields if field.large} == {
        "id",
        "category",
        "set",
        "sequence",
        "cross",
    }
    codes = records_of(prepared)[:40].codes
    shown = layout.hide(codes, np.random.default_rng(0).random((40, len(layout.fields))) < 0.2)
    return learner.model.train(), Batch(
        torch.from_numpy(shown), fetch(learner.tables, codes, torch.device("cpu"))
    )


def assert_same_function(model, batch, fast, textbook):
    leaves = [*model.parameters(), *(fetched.rows.requires_grad_() for fetched in batch.fetched.values())]
    outputs = fast(), textbook()
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-4)
    upstream = torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(0))
    gradients = [torch.autograd.grad(it, leaves, upstream, materialize_grads=True) for it in outputs]
    assert any(gradient.any() for gradient in gradients[1])
    for got, expected in zip(*gradients, strict=True):
        torch.testing.assert_close(got, expected, atol=1e-4 * float(expected.norm()) + 1e-7, rtol=0)


@pytest.mark.parametrize(
    ("settings", "textbook"),
    [
        ("name: cccc", textbook_cccc),
        ("name: cccc, hidden: [12]", textbook_cccc),
        ("name: accm", textbook_cccc),
        ("name: wide_deep, hidden: [12, 6]", textbook_wide_deep),
        ("name: nfm", textbook_wide_deep),
    ],
)
def test_folded_equals_textbook_in_outputs_and_gradients(tmp_path, settings, textbook):
    model, batch = trained_batch(tmp_path, f"model={{dim: 8, gamma: 1, {settings}}}")
    assert_same_function(model, batch, lambda: model(batch), lambda: textbook(model, batch))


def test_each_fields_vector_equals_the_textbook_look_up(tmp_path):
    model, batch = trained_batch(tmp_path, "model.name=dcn_v2")
    fields = model.fields
    assert_same_function(
        model, batch, lambda: fields(batch).each.flatten(1), lambda: textbook_inputs(fields, batch)[0]
    )
