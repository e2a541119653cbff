# The official MCP clients, with which the end-to-end tests drive `sandglass mcp`.

MCP_CLIENTS := $(BUILD)/mcp-clients

.PHONY: mcp-clients
mcp-clients: $(MCP_CLIENTS)/installed
e2e-needs: mcp-clients

$(MCP_CLIENTS)/installed: $(addprefix tests/e2e/mcp_clients/,package.json package-lock.json)
	$(npm_install)
