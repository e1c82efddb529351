# The experiments of docs/paper.md and docs/results.md. README.md, beside this file, lists them.
# Each target first trains any baseline that is missing.
# OPTS adds config overrides to every command, as in `make paper-voc OPTS="EVIDENCE.CPU_THREADS 1"`.
EV = $(BIN)/ev-detectron
COMPARE = $(EV) compare --timed-images 5 --output output/$@ $(if $(OPTS),--opts $(OPTS))
W = EVIDENCE.WEIGHTS
EXPERIMENTS = paper-captions paper-voc paper-voc-multi-scale paper-nyu paper-resnet paper-coco \
	paper-coco-tags paper-joint paper-joint-tags paper-joint-steps
RESULTS = $(addprefix tags-,detr-coco mrcnn-coco deeplab-voc deeplab-nyu sat-coco)

.PHONY: wording caption-tagger clicks-detr-coco steps-deeplab-voc masks-detr-coco masks-mrcnn-coco caption-detr-coco caption-mrcnn-coco caption-hf-detr paper results $(EXPERIMENTS) $(RESULTS)

results: $(RESULTS) steps-deeplab-voc

paper: $(EXPERIMENTS)

output/cpu/%/model_final.pth: | env
	$(EV) train --config-file configs/cpu/$*.yaml DATASETS.TEST '[]' $(OPTS)

paper-captions: env
	$(COMPARE) --model sat-coco --oracle-tags --methods weights,latent

VOC_BASELINES = output/cpu/deeplab_voc/model_final.pth output/cpu/deeplab_voc_multimodal/model_final.pth
VOC_L2 = $W.STEPS 8 $W.LR 2.0
# The paper's steps are SGD's, and take all tags as true.
VOC = --model deeplab-voc --oracle-tags --methods weights \
	--opts $W.OPTIMIZER SGD $W.LR 4.0 $W.WEIGH_CLAIMS False \
	--variant "weights, L2" $(VOC_L2) $W.L2_WEIGHT 0.03 \
	--variant weights+prune EVIDENCE.METHOD weights+prune \
	--baseline single-task configs/cpu/deeplab_voc.yaml EVIDENCE.METHOD none \
	--baseline multi-modal configs/cpu/deeplab_voc_multimodal.yaml

paper-voc: $(VOC_BASELINES)
	$(COMPARE) $(VOC) --variant latent EVIDENCE.METHOD latent --wrong-tags 1,2,3 --missing-tags 1 \
		--sweep $W.STEPS 1,2,4,8 --sweep $W.L2_WEIGHT 0,0.01,0.03,0.1,0.2 $(VOC_L2)

paper-voc-multi-scale: $(VOC_BASELINES)
	$(COMPARE) $(VOC) --opts TEST.AUG.ENABLED True

paper-nyu: env
	$(COMPARE) --model deeplab-nyu --oracle-tags --methods weights,latent,weights+prune

paper-resnet: output/cpu/deeplab_resnet_tag/model_final.pth
	$(COMPARE) --config-file configs/cpu/deeplab_resnet_tag.yaml --oracle-tags \
		--methods weights,latent --opts MODEL.WEIGHTS $<

paper-coco: output/cpu/mrcnn_multimodal/model_final.pth
	$(COMPARE) --model mrcnn-coco --methods weights,latent \
		--variant "weights, L2" $W.OPTIMIZER SGD $W.LR 0.35 $W.STEPS 8 $W.L2_WEIGHT 0.4 \
		--baseline multi-modal configs/cpu/mrcnn_multimodal.yaml

paper-coco-tags: env
	$(COMPARE) --model mrcnn-coco --oracle-tags --methods weights,latent,weights+prune

JOINT = $(COMPARE) --model mrcnn-caption --timed-images 0
PAPER_STEPS = $W.LAYERS '[backbone.fpn_*]' $W.OPTIMIZER Adam $W.LR 5e-6 $W.STEPS 2 \
	$W.POSTERIOR_STEPS 0 $W.WEIGH_CLAIMS False $W.LIMIT_OBJECTS False \
	$W.HEAD_WEIGHTS '{caption: 1.0, tags: 1.0, presence: 0.0}'

paper-joint: env
	$(JOINT) --methods weights,posterior,weights+posterior --variant "the paper's recipe" $(PAPER_STEPS)

paper-joint-tags: env
	$(JOINT) --oracle-tags --methods weights

paper-joint-steps: env
	$(JOINT) --methods weights --variant "eight steps" $W.STEPS 8 --dataset sixth \
		--opts EVIDENCE.DATASETS.sixth '{SOURCE: coco_mini_test, COUNT: 75}'

P = EVIDENCE.POSTERIOR
UNTUNED = --variant untuned $P.PRESENT 0.9 $P.ABSENT 0.975 $P.OBJECTNESS 0.25 $P.SLOPE 0.65 \
	$P.MIDPOINT 1.0 $P.LIFT 0.35 $P.OVERCONFIDENCE 1.5
BELIEF_STEPS = --variant "belief steps" EVIDENCE.METHOD weights+prune $W.LOSS beliefs $W.LAYERS '[]' \
	$W.OPTIMIZER Polyak $W.LR 1.0 $W.MET_LOSS 0.1 $W.WEIGH_CLAIMS False
TAGS = --methods posterior --oracle-tags --wrong-tags 3 --opts EVIDENCE.TEST.NUM_CAPTIONS 0 $(UNTUNED)

tags-detr-coco tags-mrcnn-coco: env
	$(COMPARE) --model $(@:tags-%=%) --masks model $(TAGS) --single-tags --each-kind

tags-deeplab-voc tags-deeplab-nyu: env
	$(COMPARE) --model $(@:tags-%=%) $(TAGS) $(BELIEF_STEPS)

steps-deeplab-voc: env
	$(COMPARE) --model deeplab-voc --oracle-tags --methods weights --wrong-tags 3 --timed-images 0 \
		--variant "eight steps" $W.STEPS 8

tags-sat-coco: env
	$(COMPARE) --model sat-coco --oracle-tags --methods weights,posterior --wrong-tags 3

# The caption rows alone, which is faster.
caption-detr-coco caption-mrcnn-coco: env
	$(COMPARE) --model $(@:caption-%=%) --masks model --methods posterior

# At a smaller size than its default, which takes three times as long.
caption-hf-detr: env
	$(COMPARE) --model hf://facebook/detr-resnet-50 --dataset coco_mini_test --methods posterior \
		--timed-images 0

# docs/evidence.md
wording: env
	$(BIN)/python experiments/wording/score.py $(addprefix experiments/wording/,test.jsonl test_hard.jsonl own_classes.jsonl)

caption-tagger: env
	$(BIN)/python tools/train_tagger.py $(sort $(wildcard experiments/wording/train/*.txt))

# docs/masks.md
MASKS = --masks sam2 --methods posterior --oracle-tags --timed-images 0 \
	--opts EVIDENCE.TEST.NUM_CAPTIONS 0 EVIDENCE.TEST.BOUNDARIES True

masks-detr-coco: env
	$(COMPARE) --model detr-coco $(MASKS) --each-kind

masks-mrcnn-coco: env
	$(COMPARE) --model mrcnn-coco $(MASKS)

# docs/objects.md
clicks-detr-coco: env
	$(COMPARE) --model detr-coco --methods none --actions 5 --timed-images 0 \
		--opts EVIDENCE.TEST.NUM_CAPTIONS 0
