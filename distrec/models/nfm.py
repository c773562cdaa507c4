"""NFM: He and Chua, "Neural Factorization Machines for Sparse Predictive Analytics"."""

from distrec.models.wide_deep import WideDeep


class NFM(WideDeep):
    """As Wide&Deep, but the network reads the bi-interaction of all fields in place of their vectors."""

    reads_pairs = True
