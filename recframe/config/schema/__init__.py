"""Types, ranges and descriptions of the keys that every model has. Their defaults are in properties/overall.yaml."""

from recframe.config.schema.data import Columns, Features, Files, Filters, KnowledgeGraph, Sequences
from recframe.config.schema.environment import Environment
from recframe.config.schema.evaluation import Evaluation
from recframe.config.schema.processes import Launch, Sharding
from recframe.config.schema.tables import Tables
from recframe.config.schema.training import Training
from recframe.config.settings import Settings

TOPICS: dict[str, type[Settings]] = {
    "Environment": Environment,
    "Launch": Launch,
    "Sharding": Sharding,
    "Training": Training,
    "Tables": Tables,
    "Evaluation": Evaluation,
    "Data files": Files,
    "Columns": Columns,
    "Filters": Filters,
    "Features": Features,
    "Sequences": Sequences,
    "Knowledge graph": KnowledgeGraph,
}
FIELDS = {key: field for topic in TOPICS.values() for key, field in topic.model_fields.items()}
