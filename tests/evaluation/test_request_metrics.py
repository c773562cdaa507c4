import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score, roc_auc_score

from distrec.evaluation.requests import request_metrics


@given(st.integers(0, 9999), st.booleans())
def test_request_metrics_equal_scikit_learns(seed, ties):
    random = np.random.default_rng(seed)
    requests, labels = np.sort(random.integers(1, 12, 120)), (random.random(120) < 0.2).astype(float)
    scores = random.normal(size=120).round(0 if ties else 9)
    firsts, metrics = request_metrics(scores, labels, requests)
    mixed = [request for request in np.unique(requests) if 0 < labels[requests == request].mean() < 1]
    assert sorted(requests[firsts]) == mixed
    for request, (auc, ndcg, mrr) in zip(requests[firsts], metrics, strict=True):
        clicks, scored = labels[requests == request], scores[requests == request]
        assert np.isclose(auc, roc_auc_score(clicks, scored))
        assert np.isclose(ndcg, ndcg_score([clicks], [scored], k=10))
        assert ties or np.isclose(mrr, 1 / (1 + clicks[np.argsort(-scored)].argmax()))
