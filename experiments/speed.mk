# The figures of docs/speed.md. Run the benchmarks one at a time, on an idle machine.
BENCHMARK = $(BIN)/python tools/benchmark.py
READY_WITH_TAGS = detr-coco mrcnn-coco deeplab-voc deeplab-nyu sat-coco
SMALL = INPUT.MIN_SIZE_TEST 96 MODEL.RPN.POST_NMS_TOPK_TEST 30 TEST.DETECTIONS_PER_IMAGE 10
PRECISION ?= bfloat16

.PHONY: speed speed-full-size speed-ready speed-masks speed-training speed-scaling precision

speed: speed-full-size speed-ready speed-masks speed-training speed-scaling

speed-full-size: env
	$(BENCHMARK) inference --config-file configs/benchmark/mrcnn_R50_FPN.yaml --random-weights --images 5
	$(BENCHMARK) inference --config-file configs/benchmark/deeplabv3plus_R101.yaml --random-weights --images 9
	$(BENCHMARK) inference --config-file configs/benchmark/deeplabv3plus_R101.yaml --random-weights --images 30 \
		--only stock,none,posterior

speed-ready: $(READY_WITH_TAGS:%=speed-%) env
	$(BENCHMARK) inference --model dense-nyu

$(READY_WITH_TAGS:%=speed-%): speed-%: env
	$(BENCHMARK) inference --model $* --masks model --oracle-tags

speed-masks: env
	$(BENCHMARK) inference --model detr-coco --oracle-tags --only posterior,default --opts $(OPTS) EVIDENCE.MASKS sam2

speed-training: env
	$(BENCHMARK) training --config-file configs/cpu/dense_nyu_consistent.yaml

speed-scaling: env
	$(BENCHMARK) scaling --model mrcnn-coco --no-pictures --images 450,4500,10000 --opts $(SMALL) $(OPTS)
	$(BENCHMARK) scaling --model mrcnn-coco --images 150,750 --opts $(SMALL) $(OPTS)
	$(BENCHMARK) scaling --model detr-coco --masks model --images 20,100 $(OPTS)

precision: $(READY_WITH_TAGS:%=precision-%) precision-dense-nyu

$(READY_WITH_TAGS:%=precision-%): precision-%: env
	$(EV) compare --model $* --masks model --oracle-tags --methods $(if $(filter sat-coco,$*),weights,posterior) \
		--timed-images 0 --output output/$@-$(PRECISION) --opts EVIDENCE.PRECISION $(PRECISION) $(OPTS)

precision-dense-nyu: env
	$(EV) train --model dense-nyu --eval-only OUTPUT_DIR output/$@-$(PRECISION) \
		EVIDENCE.PRECISION $(PRECISION) $(OPTS)
