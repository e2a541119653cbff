# Builds Sandglass and shows it at work.

.PHONY: demo

demo:
	$(call provide,build demo,all)
	@tools/demo.sh $(BUILD)
