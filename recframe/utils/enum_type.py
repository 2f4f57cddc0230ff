from recframe.config.enums import EvaluatorType, FeatureSource, FeatureType, InputType, ModelType

__all__ = ["EvaluatorType", "FeatureSource", "FeatureType", "InputType", "ModelType"]
