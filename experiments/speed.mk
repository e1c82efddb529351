# The figures of docs/speed.md. Run the benchmarks one at a time, on an idle machine.
BENCHMARK = $(BIN)/python tools/benchmark.py
READY_WITH_TAGS = detr-coco mrcnn-coco deeplab-voc deeplab-nyu sat-coco
PRECISION ?= bfloat16
PEERS ?= openvino,onnxruntime,torch.compile
INFERENCE = $(BENCHMARK) inference --images 9 --only stock,none,$(PEERS)

.PHONY: speed speed-full-size speed-mrcnn speed-deeplab speed-ready speed-dense-nyu speed-masks \
	speed-steps speed-training speed-folder speed-scaling speed-review precision

speed: speed-full-size speed-ready speed-masks speed-steps speed-training speed-folder speed-scaling \
	speed-review

speed-full-size: speed-mrcnn speed-deeplab

MRCNN = --config-file configs/benchmark/mrcnn_R50_FPN.yaml --random-weights
DEEPLAB = --config-file configs/benchmark/deeplabv3plus_R101.yaml --random-weights

speed-mrcnn: env
	$(INFERENCE),posterior,default $(MRCNN)

speed-deeplab: env
	$(INFERENCE),posterior,default $(DEEPLAB)

speed-steps: env
	$(BENCHMARK) inference --images 3 --only naive,weights $(MRCNN)
	$(BENCHMARK) inference --images 3 --only naive,weights $(DEEPLAB)

speed-ready: $(READY_WITH_TAGS:%=speed-%) speed-dense-nyu

$(READY_WITH_TAGS:%=speed-%): speed-%: env
	$(INFERENCE),$(if $(filter sat-coco,$*),weights,posterior),default --model $* --masks model --oracle-tags \
		$(if $(filter deeplab-voc,$*),--opts EVIDENCE.METHOD posterior)

speed-dense-nyu: env
	$(INFERENCE) --model dense-nyu

speed-masks: env
	$(BENCHMARK) inference --model detr-coco --oracle-tags --images 9 \
		--only posterior,pytorch,default,transformers $(if $(OPTS),--opts $(OPTS))

speed-training: env
	$(BENCHMARK) training --config-file configs/cpu/dense_nyu_consistent.yaml

speed-folder: env
	$(BENCHMARK) scaling --model detr-coco --images 1,30
	$(BENCHMARK) scaling --model deeplab-voc --oracle-tags --images 1,30

speed-scaling: env
	$(BENCHMARK) scaling --model detr-coco --masks model --images 50,1000 $(OPTS)

speed-review: env
	$(BIN)/python experiments/review_speed.py --listed 10000
	$(BIN)/python experiments/review_speed.py --enlarge 6

precision: $(READY_WITH_TAGS:%=precision-%) precision-dense-nyu

$(READY_WITH_TAGS:%=precision-%): precision-%: env
	$(EV) compare --model $* --masks model --oracle-tags --methods $(if $(filter sat-coco,$*),weights,posterior) \
		--timed-images 0 --output output/$@-$(PRECISION) --opts EVIDENCE.PRECISION $(PRECISION) $(OPTS)

precision-dense-nyu: env
	$(EV) train --model dense-nyu --eval-only OUTPUT_DIR output/$@-$(PRECISION) \
		EVIDENCE.PRECISION $(PRECISION) $(OPTS)
