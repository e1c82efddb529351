"""Every config key of ev_detectron.

Symbols are those of Khandelwal et al. (arXiv 1811.09796) under EVIDENCE, and those of Zamir et al.
(arXiv 2006.04096) under CONSISTENCY.
"""

import logging

import torch
from detectron2.config import CfgNode as CN
from detectron2.config import get_cfg
from detectron2.projects.deeplab import add_deeplab_config

logger = logging.getLogger(__name__)

CONFIG_VERSION = 1
READY_WEIGHTS = "ev://weights/"
BACKGROUND_NAMES = ("background", "bg", "other", "none", "void", "unlabeled", "0")


def add_evidence_config(cfg: CN) -> None:
    """Add our keys, and those of Detectron2's DeepLab project, to a Detectron2 config."""
    _default_to_cpu_without_gpu(cfg.MODEL)
    if "POLY_LR_POWER" not in cfg.SOLVER:
        add_deeplab_config(cfg)
    _add_model_keys(cfg.MODEL)
    # "SGD" or "AdamW". SOLVER.AMP.ENABLED trains in float16 on CUDA, and in bfloat16 on a CPU
    # that has it.
    cfg.SOLVER.OPTIMIZER = "SGD"

    cfg.CONSISTENCY = _consistency()

    ev = cfg.EVIDENCE = CN()
    ev.FORMAT_VERSION = CONFIG_VERSION
    # Needed only if neither the checkpoint nor a data set of this config names the classes.
    ev.CLASS_NAMES = []
    # Their ids in COCO-format files. Empty means that they count from 1.
    ev.CATEGORY_IDS = []
    # In a label map, classes of these names are never tagged and never ruled out. "0" is the
    # first class of a model whose classes have no names.
    ev.BACKGROUND_CLASSES = list(BACKGROUND_NAMES)
    # Further names for tags and captions, by class name: {forklift: [lift truck, stacker]}.
    ev.ALIASES = CN(new_allowed=True)
    # Free-form keys for heads and methods of your own.
    ev.CUSTOM = CN(new_allowed=True)
    # Data sets by name, each {IMAGES: folder, INSTANCES: file, CAPTIONS: file, EVIDENCE: file}.
    # Beside INSTANCES, MIN_SCORE drops weak detections, and CROWDS is "objects" or "ignore".
    # For label maps, {LABELS: folder, CLASSES: names, SPLIT: file} take the place of INSTANCES.
    # Per-pixel labels are {DOMAINS: {depth: folder}} or {TASKONOMY: folder}. {SOURCE: name,
    # COUNT: n, BLUR: sigma, REPEAT: n} varies another data set.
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

    # --- Conditioning: "none", "prune", "posterior", "weights", "latent" or "multimodal". "+" joins
    # several. "auto" is "posterior", or "weights" for a model that scores no classes.
    ev.METHOD = "auto"
    # A prediction's last bits depend on the thread count, so it is set here and not by the
    # launcher. Capped at the number of cores; 0 leaves PyTorch's setting alone.
    ev.CPU_THREADS = 4
    # "exact" runs the model's own operations. "float32" folds norms and uses faster kernels,
    # which round differently. "bfloat16" also halves the precision of the heavy layers. "auto" is
    # "bfloat16" for a ready model's own weights where the hardware has it, and else "float32".
    ev.PRECISION = "float32"
    # What runs the frozen layers, unless the precision is "exact": "pytorch", "compile" for
    # `torch.compile`, or "auto", which is OpenVINO on an x86 CPU and else PyTorch.
    ev.RUNTIME = "auto"
    # The disk space for frozen features that `train`, `compare` and `tune` reuse. 0 stores none.
    ev.DISK_CACHE_GB = 10.0
    # Images to read at once. Those of one size share a backbone pass. 0 means 1 on a CPU, where
    # batches gain nothing, and 8 on a GPU.
    ev.BATCH_SIZE = 0

    # A detector's masks: "model" for its own, or a refiner from REFINER_REGISTRY, such as "sam2".
    # "auto" is "sam2" for a ready model's own weights, and else "model".
    ev.MASKS = "model"
    ev.REFINER = _refiner()

    # What `learn` has added to an old model, which MODEL.WEIGHTS holds and which has OLD_CLASSES.
    ev.LEARNED = CN()
    ev.LEARNED.WEIGHTS = ""
    ev.LEARNED.OLD_CLASSES = []
    # How a photo is prepared for a prediction. `learn` sets these where they help.
    ev.PHOTOS = CN()
    # Brighten a dark photo, and smooth a noisy one.
    ev.PHOTOS.RESTORE = False
    # Above 0, a small photo is enlarged at most so many times on its way to INPUT.MIN_SIZE_TEST.
    ev.PHOTOS.MAX_ENLARGEMENT = 0.0

    ev.OBJECTS = _objects()
    ev.POSTERIOR = _posterior()
    # ZW. LAYERS picks W_zx: modules or parameters by name, with * as a wildcard. Empty means the
    # layers that give the class scores, or the backbone for the loss of a head.
    ev.WEIGHTS = _gradient_steps()
    ev.WEIGHTS.LAYERS = []
    # ZD. FEATURES picks z; empty means all of the model's latent features.
    ev.LATENT = _gradient_steps()
    ev.LATENT.FEATURES = []

    # --- Training
    ev.TRAIN = CN()
    # Captions drawn for an image each time it is seen.
    ev.TRAIN.NUM_CAPTIONS = 1
    # Modules or parameters that do not train, spelled as in WEIGHTS.LAYERS.
    ev.TRAIN.FROZEN = []
    # EvidenceDETR trains its masks. With this, also its decoder and its class and box heads.
    ev.TRAIN.DETR_DETECTOR = False
    # Frozen features to keep for each augmented image: on disk, and up to CACHE_GB in memory.
    ev.TRAIN.CACHE_FEATURES = []
    ev.TRAIN.CACHE_GB = 8.0
    # Above 0, label maps train on random crops with this side in pixels, cut from cached features.
    ev.TRAIN.CACHE_CROP = 0

    # --- The evidence of DATASETS.TEST
    ev.TEST = CN()
    # How many of an image's captions to use, from the first.
    ev.TEST.NUM_CAPTIONS = 1
    # Derive exhaustive tags from the ground truth. Results are then labelled "oracle tags".
    ev.TEST.ORACLE_TAGS = False
    # The same, with the number of objects of each class: "oracle counts".
    ev.TEST.ORACLE_COUNTS = False
    # Also score plain inference, and print both scores side by side.
    ev.TEST.ALSO_PLAIN = False
    # Leave out the images of built-in data sets that the weights were trained on.
    ev.TEST.SKIP_TRAINING_IMAGES = True
    # Also score the outlines of masks and label maps.
    ev.TEST.BOUNDARIES = False
    # Blur predicted depth before it is scored, as a baseline. This is sigma, in focal lengths.
    ev.TEST.DEPTH_SMOOTHING = 0.0
    # Above 0, save each score for this many resamples of the images, for `ev-detectron contrast`.
    ev.TEST.RESAMPLES = 0

    # --- The split on which `ev-detectron tune` chooses settings and the energy is calibrated. It
    # must share no image with DATASETS.TEST.
    ev.TUNE_DATASET = ""


def with_evidence_keys(cfg: CN) -> CN:
    """A copy of a config, with our keys at their defaults if it has none."""
    cfg = cfg.clone()
    if "EVIDENCE" not in cfg:
        cfg.defrost()
        add_evidence_config(cfg)
    return cfg


def masks_source(cfg: CN, has_ready_weights: bool) -> str:
    """`EVIDENCE.MASKS`, with "auto" resolved: "model", or a refiner's name."""
    masks = cfg.EVIDENCE.MASKS.strip().lower() if "EVIDENCE" in cfg else "model"
    if masks != "auto":
        return masks
    # Configs pass "auto" on to the weights that users train from them.
    return "sam2" if cfg.MODEL.MASK_ON and has_ready_weights else "model"


def without_crop(cfg: CN) -> CN:
    """Copy a config without its crop, with which ASPP would refuse images of other sizes."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.INPUT.CROP.ENABLED = False
    return cfg


def _default_to_cpu_without_gpu(model: CN) -> None:
    """Detectron2's default is "cuda". Any other device was chosen, and stays."""
    if model.DEVICE == "cuda" and not torch.cuda.is_available():
        if model != get_cfg().MODEL:
            # In a config that is filled in already, a chosen "cuda" looks like the default.
            logger.warning("PyTorch finds no GPU, so MODEL.DEVICE is cpu and not the default cuda.")
        model.DEVICE = "cpu"


def _add_model_keys(model: CN) -> None:
    # The loss reads every n-th row and column. Above 1, a light head trains much faster.
    model.SEM_SEG_HEAD.LOSS_STRIDE = 1
    # From Detectron2's 0.001, a short AdamW schedule never learns to tell the classes apart.
    model.SEM_SEG_HEAD.PREDICTOR_INIT_STD = 0.1
    # The dropout rate of the backbone's channels, at the head's input.
    model.SEM_SEG_HEAD.INPUT_DROPOUT = 0.0
    # A pixel's loss weight is (its class's frequency in the batch) ** -CLASS_BALANCE. This helps
    # mIoU, which counts a rare class as much as a common one.
    model.SEM_SEG_HEAD.CLASS_BALANCE = 0.0

    # build_detr_fpn_backbone: the dropout rate of the channels that the pyramid's top level reads.
    model.FPN.INPUT_DROPOUT = 0.0

    # build_dinov2_backbone. Its outputs "early" and "late" each join these blocks, counted from 1.
    model.DINOV2 = CN()
    model.DINOV2.SIZE = "small"
    model.DINOV2.EARLY_BLOCKS = [6]
    model.DINOV2.LATE_BLOCKS = [12]
    # "late" averages squares of this many patches a side.
    model.DINOV2.LATE_POOLING = 1

    # PatchDetector, and the layers that `learn` adds to another model.
    model.PATCHES = CN()
    # DINOv2 reads each photo as about so many patches.
    model.PATCHES.COUNT = 400
    # The names of each head's classes. Empty gives PatchDetector one, of ROI_HEADS.NUM_CLASSES.
    model.PATCHES.HEADS = []

    # DenseModel's networks, and second outputs of EvidenceRCNN and EvidenceDeepLab.
    dense = model.DENSE = CN()
    # Y: names from DOMAIN_REGISTRY.
    dense.DOMAINS = []
    # For a DenseModel with "sem_seg".
    dense.NUM_CLASSES = 0
    # "heads" on the backbone, the paper's "unet", or the "blind" guess.
    dense.NETWORK = "heads"
    # One encoder for all domains: the paper's multi-task baseline.
    dense.SHARED_ENCODER = False
    # The stride, in input pixels, of the grid on which domains are predicted and compared.
    dense.STRIDE = 4.0
    # In degrees, across the longer side, for images whose camera is not known.
    dense.FIELD_OF_VIEW = 63.3
    # The heads read these of the backbone's outputs. Empty means all.
    dense.IN_FEATURES = []
    dense.CHANNELS = 128
    # The dropout rate of the channels at a head's input.
    dense.INPUT_DROPOUT = 0.0
    dense.UNET_WIDTHS = [16, 32, 64, 128, 256, 512, 1024]
    dense.UNET_CONVS = 3

    model.CAPTIONER = CN()
    # The classes that tags can name.
    model.CAPTIONER.NUM_CLASSES = 80
    model.CAPTIONER.BEAM_WIDTH = 3
    # Repeat no pair of words, which keeps a weak decoder from "a cat on a cat on a cat".
    model.CAPTIONER.DISTINCT_PAIRS = False
    # Above 0, a neck of this many channels scores the classes, and tells the decoder of them.
    model.CAPTIONER.NECK_DIM = 0
    model.CAPTIONER.NECK_DROPOUT = 0.2
    # The fraction of training images for which the neck passes on the true tags, not its scores.
    model.CAPTIONER.TAG_FORCING = 0.0


def _consistency() -> CN:
    node = CN()
    # Each term is a path from a predicted domain Y1, such as [depth, normals], or a mapping
    # {PATH: [depth, normals], LOSS: triangle, WEIGHT: 2}.
    node.TERMS = []
    # For terms that name none: "perceptual" (eq. 6 to 8), "separate" (eq. 3) or "triangle" (eq. 1).
    node.LOSS = "perceptual"
    # "equal": the gradient norms of a prediction's terms sum to that of its direct loss.
    # "paper": as in the authors' code. "none": the plain equations. WEIGHT applies on top.
    node.BALANCE = "equal"

    # F_Y, the cross-task functions.
    functions = node.FUNCTIONS = CN()
    # From CROSS_TASK_REGISTRY: "fixed", "learned", "random" or your own. "auto" takes the fixed
    # operator where there is one.
    functions.DEFAULT = "auto"
    # Exceptions, such as {depth_to_normals: learned}.
    functions.BY_PAIR = CN(new_allowed=True)
    # A checkpoint to take learned functions from. Those that it and MODEL.WEIGHTS lack train first.
    functions.WEIGHTS = ""
    # Their UNet, and its training with AdamW.
    functions.WIDTHS = [16, 32, 48, 64, 96]
    functions.CONVS = 1
    functions.MAX_ITER = 700
    functions.BASE_LR = 0.004

    # Eq. 9. Each path joins two predicted domains: [[depth, normals], [sem_seg, normals]].
    node.ENERGY = CN()
    node.ENERGY.PATHS = []
    # Training logs it this often on EVIDENCE.TUNE_DATASET, and calibrates it there at the end.
    # With 0 it does neither.
    node.ENERGY.PERIOD = 5000

    # `ev-detectron graph`: Algorithm 1. The task graph has a function for each step of the paths
    # above, for each ordered pair of DOMAINS, and for each of EDGES.
    graph = node.GRAPH = CN()
    graph.DOMAINS = []
    graph.EDGES = []
    # L: the most networks in a path, with the one that trains.
    graph.MAX_LENGTH = 2
    # "violation" (the largest first), "round_robin" or "random".
    graph.SELECTION = "violation"
    graph.PATHS_PER_ROUND = 3
    graph.ROUND_ITER = 500
    # A round's learning rate, as a fraction of that of the direct training.
    graph.ROUND_LR_FACTOR = 0.3
    # A path has converged once a round lowers its violation by less than this fraction, as
    # measured on this many training batches.
    graph.TOLERANCE = 0.02
    graph.PROBE_BATCHES = 8
    # The most rounds at each length, for F_X and for F_Y. With none, F_Y trains independently.
    graph.MAX_ROUNDS = 20
    graph.MAX_FUNCTION_ROUNDS = 20
    return node


def _refiner() -> CN:
    node = CN()
    # A Hugging Face name or a folder, in place of the refiner's own weights.
    node.WEIGHTS = ""
    # A mask decoder from tools/train_refiner.py. "auto" is the one that ships for the refiner's
    # own weights, if there is one. "" is the published decoder.
    node.DECODER = "auto"
    # The side of the square that SAM 2 reads, in pixels. 0 means 672 for "sam2", and else 1024.
    node.SIZE = 0
    # A detection to which the model gives a lower score is dropped, and costs no time.
    node.MIN_SCORE = 0.01
    # A box moves half way to that of its mask. Exceptions are pairs such as [balloon, 0.9].
    node.BOX_WEIGHTS = []
    # What turns scores into probabilities. `ev-detectron tune` writes it.
    node.CALIBRATION = CN(new_allowed=True)
    # Keep the model's scores, even if there is a calibration.
    node.RAW_SCORES = False
    return node


def _objects() -> CN:
    node = CN()
    # The refiner that segments clicks and boxes for a model that keeps its own masks.
    node.REFINER = "sam2"
    # What chooses among an object's candidate masks, from tools/train_chooser.py.
    node.CHOOSER = "ev://weights/mask-chooser.safetensors"
    # Added to a detection's log-odds: PRESENT if an object of its class is pointed at, RISE
    # times its likeness to that object, and -FALL times its likeness to a rejected one.
    node.PRESENT = 0.2
    node.RISE = 0.7
    node.FALL = 1.4
    # The last two for the pixels of a label map.
    node.PIXEL_RISE = 3.0
    node.PIXEL_FALL = 3.0
    return node


def _posterior() -> CN:
    node = CN()
    # Reliabilities, from 0.5 (says nothing) to 1 (certain). Their odds are the likelihood ratio R.
    # Of a tag or count that says that a class is there, and of one that says that it is not:
    node.PRESENT = 0.9
    node.ABSENT = 0.975
    # Of a caption that names a class, that denies one, and that gives a number or plural. These
    # are fitted on coco_mini_train.
    node.MENTION = 0.96
    node.DENIAL = 0.9
    node.NUMBER = 0.95
    # By class name, in place of MENTION.
    node.MENTION_BY_CLASS = CN(new_allowed=True)
    # Captions tend to name large objects. For a class that only a caption names, an object's logit
    # gains this times the square root of its fraction of the image. Also fitted on coco_mini_train.
    node.MENTION_BOOST = 1.8
    # The fraction of a ruled-out class's log-odds, in a box, that passes to the tagged classes.
    node.OBJECTNESS = 0.25
    # The chance that the model has no candidate for an object that a count or number includes.
    node.MISSED = 0.1
    # By how much a detection's log-odds overstate those of its being right. Counts allow for it.
    node.OVERCONFIDENCE = 1.5

    # In a label map, a class's log-odds of being present are SLOPE * (lead - MIDPOINT), where the
    # lead is its logit less its strongest rival's, at the few pixels where that is largest.
    node.SLOPE = 0.65
    node.MIDPOINT = 1.0
    # A present class is raised by this fraction of the gap between its lead and a confident one.
    node.LIFT = 0.35
    return node


def _gradient_steps() -> CN:
    node = CN()
    # "heads" (the paper's), "beliefs" (the model's own class scores), "both", or "auto": the heads
    # if there are any.
    node.LOSS = "auto"
    # T: stopping after this many steps is the paper's early stopping.
    node.STEPS = 2
    # Above 0, tags and counts do not enter the loss. This many steps come first, which bring the
    # class scores towards those that the method "posterior" gives for them.
    node.POSTERIOR_STEPS = 0
    # The evidence is met, and the steps stop, once its loss is below this.
    node.MET_LOSS = 0.1
    # "SGD" or "Adam", with learning rate eta. The other two size a step by its effect, whichever
    # layers move. "Polyak" aims to take LR off the loss with each step. "Flow" lowers the loss as
    # far as SGD at the rate LR / STEPS on the loss's own inputs would, so more steps go no further.
    node.OPTIMIZER = "Polyak"
    node.LR = 1.0
    # Weigh each claim by how likely it is to be true, given the model's plain beliefs and the
    # reliabilities of EVIDENCE.POSTERIOR. A caption's mentions then also reach the tag head.
    node.WEIGH_CLAIMS = False
    # Added to the log-odds of a present class's weight. Above 0, unlikely classes rise further.
    node.TRUST_BIAS = 0.0
    # beta (alpha in section 4): weight of the squared distance from the starting point.
    node.L2_WEIGHT = 0.0
    # Heads see "presence" divided by this. Above 1, the evidence also reaches classes of which the
    # model is too sure, one way or the other, for their scores to have a gradient.
    node.TEMPERATURE = 1.0
    # Multiplies the gradients that lower a class's "presence". Above 1, evidence against a class
    # acts firmly while evidence for one does not inflate its weak detections.
    node.LOWERING_GAIN = 1.0
    # An R-CNN keeps its plain proposals, and takes new ones only where it had none.
    node.KEEP_PROPOSALS = False
    # The same, and no more objects rise than the evidence names, and none gets a second label.
    node.LIMIT_OBJECTS = False
    # Each head's weight in the test-time loss, by name. Unlisted heads weigh 1.
    node.HEAD_WEIGHTS = CN(new_allowed=True)
    return node
