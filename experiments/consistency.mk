# The experiments of docs/consistency-results.md. Each target trains any run that is missing, and
# prints its table. `make -j` trains several at once. A run is a folder $(RUNS)/<name>.<seed>.
RUNS = output/consistency
SEEDS = 1 2 3
CPU = --config-file configs/cpu
INDEPENDENT = $(CPU)/dense_nyu.yaml
CONSISTENT = $(CPU)/dense_nyu_consistent.yaml
# Separate heads do not affect each other, so the controls leave out the curvature head.
TWO = MODEL.DENSE.DOMAINS '[depth, normals]' CONSISTENCY.ENERGY.PATHS '[]'
few = EVIDENCE.DATASETS.few '{SOURCE: $1, COUNT: $2}' DATASETS.TRAIN few

independent = train $(INDEPENDENT)
consistent = train $(CONSISTENT)
multi-task = train $(INDEPENDENT) MODEL.DENSE.SHARED_ENCODER True
blind = train $(INDEPENDENT) $(TWO) MODEL.DENSE.NETWORK blind MODEL.WEIGHTS '' SOLVER.BASE_LR 0.02 \
	SOLVER.MAX_ITER 500 EVIDENCE.TRAIN.FROZEN '[]' EVIDENCE.TRAIN.CACHE_FEATURES '[]'
two-heads = train $(INDEPENDENT) $(TWO)
PAPER_TERMS = CONSISTENCY.TERMS '[{PATH: [depth, normals], WEIGHT: 6}, [normals, curvature]]'
learned = train $(INDEPENDENT) $(TWO) $(PAPER_TERMS) CONSISTENCY.FUNCTIONS.DEFAULT learned
random = train $(INDEPENDENT) $(TWO) $(PAPER_TERMS) CONSISTENCY.FUNCTIONS.DEFAULT random
cycle_at = train $(INDEPENDENT) $(TWO) CONSISTENCY.LOSS separate \
	CONSISTENCY.TERMS '[{PATH: [depth, rgb], WEIGHT: $1}, {PATH: [normals, rgb], WEIGHT: $1}]'
cycle = $(call cycle_at,1)
weak-cycle = $(call cycle_at,0.1)
unsupervised = train $(INDEPENDENT) $(TWO) \
	CONSISTENCY.TERMS '[[depth, texture_edges], [normals, keypoints2d]]'
graph = graph $(INDEPENDENT) $(TWO) SOLVER.MAX_ITER 700 CONSISTENCY.GRAPH \
	'{EDGES: [[depth, normals], [normals, curvature]], MAX_LENGTH: 3, MAX_ROUNDS: 4, ROUND_ITER: 150}'
LOW = $(TWO) $(call few,nyuv2_train,70) SOLVER.MAX_ITER 500
low-independent = train $(INDEPENDENT) $(LOW)
low-consistent = train $(CONSISTENT) $(LOW)
deeplab-plain = train $(CPU)/deeplab_nyu_frames.yaml
deeplab-consistent = train $(CPU)/deeplab_nyu_consistent.yaml
low-deeplab-plain = $(deeplab-plain) $(call few,nyuv2_train,70) SOLVER.MAX_ITER 250
low-deeplab-consistent = $(deeplab-consistent) $(call few,nyuv2_train,70) SOLVER.MAX_ITER 250
mrcnn-plain = train $(CPU)/mrcnn_new_masks.yaml
mrcnn-consistent = train $(CPU)/mrcnn_consistent.yaml
mrcnn-energy = train $(CPU)/mrcnn_energy.yaml
deeplab-energy = train $(CPU)/deeplab_nyu_energy.yaml
low-mrcnn-plain = $(mrcnn-plain) $(call few,coco_mini_train,100) SOLVER.MAX_ITER 150
low-mrcnn-consistent = $(mrcnn-consistent) $(call few,coco_mini_train,100) SOLVER.MAX_ITER 150

# These start from a trained run. Blur is scored on every third test image.
from = MODEL.WEIGHTS $(RUNS)/$1.$(seed)/model_final.pth
blurred = EVIDENCE.DATASETS.blurred '{SOURCE: nyuv2_test, COUNT: 218, BLUR: $1}' DATASETS.TEST blurred
shifted = EVIDENCE.DATASETS.shifted '{SOURCE: nyuv2_train, COUNT: $1, BLUR: 3, REPEAT: '$$((640 / $1))'}' \
	DATASETS.TRAIN '[nyuv2_train, shifted]' SOLVER.MAX_ITER 150 SOLVER.WARMUP_ITERS 10 \
	SOLVER.BASE_LR 0.001 CONSISTENCY.ENERGY.PATHS '[]' $(call blurred,3)
smoothed = $(independent) $(call from,independent) EVIDENCE.TEST.DEPTH_SMOOTHING 0.05 --eval-only
BLURS = 0 1 3 6
SHOTS = 16 32 64 128
ARMS = independent consistent
$(foreach arm,$(ARMS), \
	$(foreach n,$(BLURS),$(eval blur$n-$(arm) = $$($(arm)) $$(call from,$(arm)) $$(call blurred,$n) --eval-only)) \
	$(foreach n,$(SHOTS),$(eval shots$n-$(arm) = $$($(arm)) $$(call from,$(arm)) $$(call shifted,$n))))

DONE = inference/results.json
runs = $(foreach name,$1,$(foreach seed,$2,$(RUNS)/$(name).$(seed)/$(DONE)))
$(call runs,$(BLURS:%=blur%-independent) $(SHOTS:%=shots%-independent),1): \
	$(call runs,independent,1)
$(call runs,$(BLURS:%=blur%-consistent) $(SHOTS:%=shots%-consistent),1): $(call runs,consistent,1)
$(call runs,smoothed,$(SEEDS)): $(RUNS)/smoothed.%: $(RUNS)/independent.%

seed = $(subst .,,$(suffix $*))
$(RUNS)/%/$(DONE): | env
	$(EV) $($(basename $*)) --opts SEED $(seed) OUTPUT_DIR $(RUNS)/$* $(OPTS)

# $(call table,NAME,MEASURES,ROWS OF THREE SEEDS,ROWS OF ONE SEED) defines consistency-NAME.
row = --row $1 $(foreach seed,$2,$(RUNS)/$1.$(seed))
define table
.PHONY: consistency-$1
consistency: consistency-$1
consistency-$1: $(call runs,$3,$(SEEDS)) $(call runs,$4,1)
	$$(EV) contrast --measures $2 $(foreach n,$3,$(call row,$n,$(SEEDS))) $(foreach n,$4,$(call row,$n,1))
endef
ERRORS = "depth AbsRel" "normals degrees" "normals from depth degrees"
DENSE = $(ERRORS) "depth against normals degrees"
ENERGY = "curvature L1" "depth_to_normals inconsistency" "normals_to_curvature inconsistency" "energy Pearson"

$(eval $(call table,baselines,$(DENSE),independent consistent smoothed,multi-task blind))
$(eval $(call table,learned,$(DENSE),two-heads learned))
$(eval $(call table,controls,$(DENSE),independent,random cycle weak-cycle unsupervised graph))
$(eval $(call table,energy,$(ENERGY),independent consistent,multi-task))
$(eval $(call table,low-data,$(DENSE),low-independent low-consistent))
$(foreach n,$(BLURS),$(eval $(call table,blur$n,$(ERRORS) "energy mean",,$(ARMS:%=blur$n-%))))
$(foreach n,$(SHOTS),$(eval $(call table,shots$n,$(ERRORS),,$(ARMS:%=shots$n-%))))
$(eval $(call table,deeplab,mIoU "boundary mIoU",,deeplab-plain deeplab-consistent))
$(eval $(call table,deeplab-low-data,mIoU "boundary mIoU",,low-deeplab-plain low-deeplab-consistent))
$(eval $(call table,mrcnn,"mask AP" "boundary AP",,mrcnn-plain mrcnn-consistent))
$(eval $(call table,mrcnn-low-data,"mask AP" "boundary AP",,low-mrcnn-plain low-mrcnn-consistent))
$(eval $(call table,mrcnn-energy,"energy Pearson",,mrcnn-energy))
$(eval $(call table,deeplab-energy,"energy Pearson",,deeplab-energy))

.PHONY: consistency consistency-blur consistency-fine-tuning consistency-shift
consistency-blur: $(BLURS:%=consistency-blur%)
consistency-fine-tuning: $(SHOTS:%=consistency-shots%)
consistency: consistency-shift
consistency-shift: env
	$(BIN)/python experiments/energy_shift.py $(OPTS)
	$(BIN)/python experiments/energy_shift.py CONSISTENCY.ENERGY.PATHS '[[depth, normals]]' $(OPTS)
