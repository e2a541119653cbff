# The official MCP clients, with which the end-to-end tests drive `sandglass mcp`.

MCP_CLIENTS := $(BUILD)/mcp-clients

.PHONY: mcp-clients
mcp-clients: $(MCP_CLIENTS)/installed
e2e-needs: mcp-clients

# Node ignores the system's certificates, and sudo drops the variable that would name them.
$(MCP_CLIENTS)/installed: export NODE_EXTRA_CA_CERTS ?= /etc/ssl/certs/ca-certificates.crt

# The cache is the build's own, so that sudo leaves nothing of root's in the user's home. As
# root, Debian's npm keeps the owners that an old tarball names, hence the chown.
$(MCP_CLIENTS)/installed: $(addprefix tests/e2e/mcp_clients/,package.json package-lock.json)
	$(call say,NPM,$(@D)) cp $^ $(@D) && cd $(@D) && \
		npm ci --cache .cache --ignore-scripts --no-audit --no-fund --no-update-notifier \
			--loglevel error >/dev/null && rm -rf .cache && \
		chown -hR "$$(id -u):$$(id -g)" . && touch $(@F)
