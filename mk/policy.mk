# The compiler's dependency files do not mention what the assembler includes.
$(BUILD)/obj/policy/load.o: policy/default.toml
