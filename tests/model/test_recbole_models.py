"""Models written as RecBole's users write theirs: plain nn.Embedding, their own predict, any config key."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from recframe.config import Config
from recframe.config.errors import ConfigError
from recframe.data import create_dataset, data_preparation
from recframe.model.abstract_recommender import ContextRecommender, GeneralRecommender, SequentialRecommender
from recframe.model.init import xavier_normal_initialization, xavier_uniform_initialization
from recframe.model.layers import BaseFactorizationMachine, MLPLayers, TransformerEncoder
from recframe.model.loss import BPRLoss, EmbLoss
from recframe.quick_start import run_recframe
from recframe.testing import ModelContract
from recframe.trainer import Trainer
from recframe.utils import InputType, ModelType, get_model, get_trainer, init_logger, init_seed


class PlainMF(GeneralRecommender):
    input_type = InputType.PAIRWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.users = nn.Embedding(self.n_users, config["width"], sparse=bool(config["sparse"]))
        self.items = nn.Embedding(self.n_items, config["width"], sparse=bool(config["sparse"]))
        self.penalty = config["penalty"] or 0
        self.cache, self.degrees = None, dataset.inter_matrix("csr")
        self.other_parameter_name = ["cache", "degrees"]
        self.apply(xavier_normal_initialization)

    def calculate_loss(self, interaction):
        self.cache = None
        user = self.users(interaction[self.USER_ID])
        good, bad = self.items(interaction[self.ITEM_ID]), self.items(interaction[self.NEG_ITEM_ID])
        return BPRLoss()((user * good).sum(1), (user * bad).sum(1)), self.penalty * EmbLoss()(user, good, bad)

    def predict(self, interaction):
        return (self.users(interaction[self.USER_ID]) * self.items(interaction[self.ITEM_ID])).sum(1)

    def full_sort_predict(self, interaction):
        if self.cache is None:
            self.cache = self.items.weight.detach().clone()
        return (self.users(interaction[self.USER_ID]) @ self.cache.T).view(-1)


class PlainAttention(SequentialRecommender):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.items = nn.Embedding(self.n_items, 32, padding_idx=0)
        self.encoder = TransformerEncoder(1, 2, 32, 32, hidden_dropout_prob=0.1, attn_dropout_prob=0.0)
        self.apply(xavier_uniform_initialization)

    def forward(self, interaction):
        sequences = interaction[self.ITEM_SEQ]
        states = self.encoder(self.items(sequences), self.get_attention_mask(sequences), output_all_encoded_layers=True)
        return self.gather_indexes(states[-1], interaction[self.ITEM_SEQ_LEN] - 1)

    def calculate_loss(self, interaction):
        return nn.CrossEntropyLoss()(self.full_sort_predict(interaction), interaction[self.POS_ITEM_ID])

    def predict(self, interaction):
        return (self(interaction) * self.items(interaction[self.ITEM_ID])).sum(1)

    def full_sort_predict(self, interaction):
        return self(interaction) @ self.items.weight.T


class PlainNFM(ContextRecommender):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.fm = BaseFactorizationMachine(reduce_sum=False)
        self.mlp = MLPLayers([self.embedding_size, 16], 0.1, activation="tanh", bn=True)
        self.out = nn.Linear(16, 1)

    def forward(self, interaction):
        pooled = self.fm(self.concat_embed_input_fields(interaction))
        return (self.out(self.mlp(pooled)) + self.first_order_linear(interaction)).squeeze(-1)

    def calculate_loss(self, interaction):
        return nn.BCEWithLogitsLoss()(self.forward(interaction), interaction[self.LABEL])

    def predict(self, interaction):
        return torch.sigmoid(self.forward(interaction))


class PlainPointwise(GeneralRecommender):
    """It has no full_sort_predict."""

    input_type = InputType.POINTWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.users, self.items = nn.Embedding(self.n_users, 16), nn.Embedding(self.n_items, 16)
        self.apply(xavier_normal_initialization)

    def calculate_loss(self, interaction):
        return nn.BCEWithLogitsLoss()(self.predict(interaction), interaction["label"])

    def predict(self, interaction):
        return (self.users(interaction[self.USER_ID]) * self.items(interaction[self.ITEM_ID])).sum(1)


class PlainCounts(GeneralRecommender):
    type, input_type = ModelType.TRADITIONAL, InputType.POINTWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.counts = torch.from_numpy(dataset.inter_matrix("csr").sum(0).A1).to(self.device)
        self.unused = nn.Parameter(torch.zeros(1))

    def calculate_loss(self, interaction):
        return nn.Parameter(torch.zeros(1))

    def predict(self, interaction):
        return self.counts[interaction[self.ITEM_ID]]


class TestGeneral(ModelContract):
    model, settings, epochs, floor = PlainMF, {"width": 32, "penalty": 0.01, "learning_rate": 0.02}, 5, 0.18


class TestSequential(ModelContract):
    model, epochs, floor = PlainAttention, 2, 0.15
    settings = {"loss_type": "CE", "MAX_ITEM_LIST_LENGTH": 3, "learning_rate": 0.01, "train_batch_size": 512}


class TestContext(ModelContract):
    model, settings, floor = PlainNFM, {"embedding_size": 8, "learning_rate": 0.01}, 0.75


class TestPointwise(ModelContract):
    model, settings, floor = PlainPointwise, {"learning_rate": 0.02}, 0.15


class TestTraditional(ModelContract):
    model, floor = PlainCounts, 0.06


def test_the_step_by_step_api_gives_quick_starts_result(quiet):
    settings = quiet | {"epochs": 2, "learning_rate": 0.01}
    config = Config(model="BPR", dataset="demo", config_dict=settings)
    init_seed(config["seed"], config["reproducibility"])
    init_logger(config)
    train_data, valid_data, test_data = data_preparation(config, create_dataset(config))
    model = get_model(config["model"])(config, train_data._dataset).to(config["device"])
    trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, model)
    score, best = trainer.fit(train_data, valid_data, saved=True, show_progress=False)
    result = run_recframe("BPR", "demo", config_dict=settings)
    assert (score, best) == (result["best_valid_score"], result["best_valid_result"])
    assert trainer.evaluate(test_data) == result["test_result"]


@pytest.mark.parametrize(("learner", "sparse"), [("adam", False), ("rmsprop", False), ("sparse_adam", True)])
def test_bpr_on_sparse_tables_gives_plain_pytorchs_answer(prepare, learner, sparse):
    settings = {"learner": learner, "learning_rate": 0.001, "train_batch_size": 512}
    ours, plain = prepare("BPR", **settings), prepare(PlainMF, width=64, sparse=sparse, **settings)
    start = ours.model.item_embedding.rows().detach().clone()
    plain.model.load_state_dict({"users.weight": ours.model.user_embedding.rows(), "items.weight": start})
    losses = [Trainer(run.config, run.model).train_epoch(run.train) for run in (ours, plain)]
    assert_close(*losses, rtol=1e-5, atol=0)
    expected = plain.model.items.weight
    assert (ours.model.item_embedding.rows() - expected).norm() < 0.005 * (expected - start).norm()


def test_table_settings_on_plain_embeddings_are_refused(quiet):
    with pytest.raises(ConfigError, match="embedding_tables is set, but PlainMF has no table"):
        run_recframe(PlainMF, config_dict=quiet | {"width": 4, "embedding_tables": {"default": {"dtype": "float16"}}})
    with pytest.raises(ConfigError, match="sharding is set, but PlainMF has no table"):
        run_recframe(PlainMF, config_dict=quiet | {"width": 4, "sharding": "row_wise"})
