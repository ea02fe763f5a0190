"""Plans the values of a model. Only the readers need ONNX or PyTorch, and they load on demand."""

from mempool._planning.models.planner import ModelPlan, plan_model

__all__ = ["ModelPlan", "plan_model"]
