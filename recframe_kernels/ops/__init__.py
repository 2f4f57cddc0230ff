"""Ops. Each folder has one public function, a plain PyTorch reference, and kernels where they are faster."""
