# The tables of docs/learning-results.md. A target's first run is timed, so start with an empty cache.
LEARNING = art forgetting mask_rcnn dark label_maps new_classes bccd balloon scaling

.PHONY: learning $(LEARNING:%=learning-%)

learning: $(LEARNING:%=learning-%)

$(LEARNING:%=learning-%): learning-%: env
	$(BIN)/python experiments/learning/run.py $* $(if $(SEEDS),--seeds $(SEEDS))
