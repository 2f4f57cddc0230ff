from recframe.serving.case_study import full_sort_scores, full_sort_topk

__all__ = ["full_sort_scores", "full_sort_topk"]
