"""Tables spread over the ranks of torch.distributed's default group."""
