# DLRM on Criteo's Kaggle data, with the settings of Naumov et al. It reads criteo-kaggle.{train,valid,test}.inter:
# a label, 13 floats given as ln(1 + max(x, 0)), and 26 tokens.
model: DLRM
dataset: criteo-kaggle
benchmark_filename: [train, valid, test]
load_col: ~
USER_ID_FIELD: ~
ITEM_ID_FIELD: ~
embedding_size: 16
bottom_mlp: [512, 256, 64]
top_mlp: [512, 256]
dropout_prob: 0
learner: sgd
learning_rate: 0.1
train_batch_size: 128
epochs: 1
eval_batch_size: 16384
