"""Every config key of ev_detectron. Symbols are those of Khandelwal et al. (arXiv 1811.09796)."""

import torch
from detectron2.config import CfgNode as CN
from detectron2.projects.deeplab import add_deeplab_config

CONFIG_VERSION = 1


def add_evidence_config(cfg: CN) -> None:
    """Add our keys, and those of Detectron2's DeepLab project, to a Detectron2 config."""
    if "POLY_LR_POWER" not in cfg.SOLVER:
        add_deeplab_config(cfg)
    _add_model_keys(cfg.MODEL)
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    # "SGD" or "AdamW". SOLVER.AMP.ENABLED trains in float16 on CUDA, and in bfloat16 on a CPU
    # that has it.
    cfg.SOLVER.OPTIMIZER = "SGD"

    ev = cfg.EVIDENCE = CN()
    ev.FORMAT_VERSION = CONFIG_VERSION
    # Needed only if neither the checkpoint nor a data set of this config names the classes.
    ev.CLASS_NAMES = []
    # In a label map, classes of these names are never tagged and never ruled out. "0" is the
    # first class of a model whose classes have no names.
    ev.BACKGROUND_CLASSES = ["background", "bg", "other", "none", "void", "unlabeled", "0"]
    # Free-form keys for heads and methods of your own.
    ev.CUSTOM = CN(new_allowed=True)
    # Data sets by name, each {IMAGES: folder, INSTANCES: file, CAPTIONS: file, EVIDENCE: file}.
    # For label maps, {LABELS: folder, CLASSES: names, SPLIT: file} take the place of INSTANCES.
    ev.DATASETS = CN(new_allowed=True)

    # --- The auxiliary tasks A: names from EVIDENCE_HEAD_REGISTRY, such as "caption" and "tags".
    ev.HEADS = []
    # lambda: each head's weight in the joint training loss, by name. Unlisted heads weigh 1.
    ev.LOSS_WEIGHTS = CN(new_allowed=True)

    # A head reads z either as "grid", a feature map pooled to SIZE x SIZE as in the paper, or as
    # "presence", the model's log-odds that each class is somewhere in the image.
    ev.GRID = CN()
    # Empty means p5 for Mask R-CNN, ASPP's output for DeepLab, and a captioner's last feature.
    ev.GRID.IN_FEATURE = ""
    ev.GRID.SIZE = 14

    # A captioner's own decoder has these settings too.
    ev.CAPTION_HEAD = CN()
    ev.CAPTION_HEAD.IN_FEATURE = "grid"
    # The vocabulary takes the most frequent training words that occur MIN_WORD_COUNT times.
    ev.CAPTION_HEAD.VOCAB_SIZE = 10000
    ev.CAPTION_HEAD.MIN_WORD_COUNT = 5
    # Words past this many are not read.
    ev.CAPTION_HEAD.MAX_WORDS = 64
    ev.CAPTION_HEAD.EMBED_DIM = 512
    ev.CAPTION_HEAD.HIDDEN_DIM = 512
    ev.CAPTION_HEAD.DROPOUT = 0.5

    ev.TAG_HEAD = CN()
    ev.TAG_HEAD.IN_FEATURE = "grid"

    # The paper's multi-modal baseline (MM), which takes "tags" or a "caption" as an input.
    ev.MULTIMODAL = CN()
    ev.MULTIMODAL.INPUT = ""
    # A Hugging Face name or a folder, and the length of that model's embeddings.
    ev.MULTIMODAL.SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
    ev.MULTIMODAL.SENTENCE_DIM = 384

    # --- Conditioning: "none", "prune", "weights", "latent" or "multimodal". "+" joins several.
    ev.METHOD = "weights"
    # A prediction's last bits depend on the thread count, so it is set here and not by the
    # launcher. Capped at the number of cores; 0 leaves PyTorch's setting alone.
    ev.CPU_THREADS = 4

    # ZW. LAYERS picks W_zx: modules or parameters by name, with * as a wildcard.
    ev.WEIGHTS = _gradient_steps(learning_rate=5e-6, l2_weight=0.0)
    ev.WEIGHTS.LAYERS = ["backbone"]
    # ZD. FEATURES picks z; empty means all of the model's latent features.
    ev.LATENT = _gradient_steps(learning_rate=1e-2, l2_weight=0.0)
    ev.LATENT.FEATURES = []

    # --- Training
    ev.TRAIN = CN()
    # Captions drawn for an image each time it is seen.
    ev.TRAIN.NUM_CAPTIONS = 1
    # Modules or parameters that do not train, spelled as in WEIGHTS.LAYERS.
    ev.TRAIN.FROZEN = []
    # Frozen features to keep in memory for each augmented image, up to CACHE_GB a process.
    ev.TRAIN.CACHE_FEATURES = []
    ev.TRAIN.CACHE_GB = 8.0
    # Above 0, label maps train on a random square of so many pixels, cut from the cached features.
    ev.TRAIN.CACHE_CROP = 0

    # --- The evidence of DATASETS.TEST
    ev.TEST = CN()
    # How many of an image's captions to use, from the first.
    ev.TEST.NUM_CAPTIONS = 1
    # Derive exhaustive tags from the ground truth. Results are then labelled "oracle tags".
    ev.TEST.ORACLE_TAGS = False
    # Leave out the images of built-in data sets that the weights were trained on.
    ev.TEST.SKIP_TRAINING_IMAGES = True

    # --- `ev-detectron tune`: the split to choose settings on. It must share no image with
    # DATASETS.TEST.
    ev.TUNE_DATASET = ""


def _add_model_keys(model: CN) -> None:
    # Score one label in this many, down and across. Above 1, a light head trains much faster.
    model.SEM_SEG_HEAD.LOSS_STRIDE = 1
    # From Detectron2's 0.001, a short AdamW schedule never learns to tell the classes apart.
    model.SEM_SEG_HEAD.PREDICTOR_INIT_STD = 0.1
    # The share of the backbone's channels that the head loses in training.
    model.SEM_SEG_HEAD.INPUT_DROPOUT = 0.0
    # A pixel weighs its class's share of the batch to the power of minus this. mIoU counts a rare
    # class as much as a common one.
    model.SEM_SEG_HEAD.CLASS_BALANCE = 0.0

    # build_dinov2_backbone. Its outputs "early" and "late" each join these blocks, counted from 1.
    model.DINOV2 = CN()
    model.DINOV2.SIZE = "small"
    model.DINOV2.EARLY_BLOCKS = [6]
    model.DINOV2.LATE_BLOCKS = [12]
    # "late" averages squares of so many patches a side.
    model.DINOV2.LATE_POOLING = 1

    model.CAPTIONER = CN()
    # The classes that tags can name.
    model.CAPTIONER.NUM_CLASSES = 80
    model.CAPTIONER.BEAM_WIDTH = 3
    # Repeat no pair of words, which keeps a weak decoder from "a cat on a cat on a cat".
    model.CAPTIONER.DISTINCT_PAIRS = False
    # Above 0, a neck of so many channels scores the classes, and tells the decoder of them.
    model.CAPTIONER.NECK_DIM = 0
    model.CAPTIONER.NECK_DROPOUT = 0.2
    # The share of training images for which the neck passes on the true tags, not its own scores.
    model.CAPTIONER.TAG_FORCING = 0.0


def _gradient_steps(*, learning_rate: float, l2_weight: float) -> CN:
    node = CN()
    # T: stopping after this many steps is the paper's early stopping.
    node.STEPS = 2
    # "SGD" or "Adam", with learning rate eta.
    node.OPTIMIZER = "Adam"
    node.LR = learning_rate
    # beta (alpha in section 4): weight of the squared distance from the starting point.
    node.L2_WEIGHT = l2_weight
    # Heads see "presence" divided by this. Above 1, the evidence also reaches classes of which the
    # model is too sure, one way or the other, for their scores to have a gradient.
    node.TEMPERATURE = 1.0
    # Multiplies the gradients that lower a class's "presence". Above 1, evidence against a class
    # acts firmly while evidence for one does not inflate its weak detections.
    node.LOWERING_GAIN = 1.0
    # Each head's weight in the test-time loss, by name. Unlisted heads weigh 1.
    node.HEAD_WEIGHTS = CN(new_allowed=True)
    return node
