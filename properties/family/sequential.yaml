# Sequential models predict each user's last item, and are validated on the one before.
eval_args:
  split: {LS: valid_and_test}
  order: TO
repeatable: True
