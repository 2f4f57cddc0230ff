"""implicit's BPR on its defaults. Its NDCG is the goal that ours must reach."""

import numpy as np
from implicit.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

from benchmarks import quality
from benchmarks.measure import Bench, Measurement
from benchmarks.workloads import SEED, Run


def to_quality(work: Run, bench: Bench) -> Measurement:
    bench.set_imports_aside()
    split = quality.load_split(bench.scratch)
    users, items = split["train"]
    liked = csr_matrix((np.ones(len(users), np.float32), (users, items)), quality.matrix_shape(split))

    def fit() -> BayesianPersonalizedRanking:
        model = BayesianPersonalizedRanking(use_gpu=False, random_state=SEED)
        model.fit(liked, show_progress=False)
        return model

    measurement, model = bench.time_calls(fit)
    reached = quality.held_out_ndcg(lambda some: model.user_factors[some] @ model.item_factors.T, split)
    (bench.scratch / quality.GOAL_FILE).write_text(repr(reached))
    measurement.note += f"; training only; defaults, {model.factors} factors"
    measurement.quality = {f"{work.metric} after epoch {model.iterations}": reached}
    return measurement
