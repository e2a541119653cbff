#include "policy/steering.h"

#include <strings.h>

/* npm reads these in any case. */
#define NPM_PREFIX "npm_config_"

/* clang-format off */
static const char *const names[] = {
    /* Where programs, libraries and their settings are found. */
    "PATH", "HOME", "XDG_*", "LD_*", "GCONV_PATH", "GLIBC_TUNABLES", "LOCPATH", "NLSPATH",
    "OPENSSL_CONF*", "OPENSSL_ENGINES", "OPENSSL_MODULES", "KRB5_CONFIG", "SASL_PATH",
    /* Shells. */
    "SHELL", "SHELLOPTS", "BASH*", "ENV", "IFS", "CDPATH", "FPATH", "ZDOTDIR", "PROMPT_COMMAND",
    "PS0", "PS1", "PS2", "PS4",
    /* Helpers that many programs start. */
    "EDITOR", "VISUAL", "PAGER", "MANPAGER", "MANOPT", "BROWSER", "LESS*", "VIMINIT", "EXINIT",
    "SSH_ASKPASS*", "SUDO_ASKPASS", "RSYNC_RSH", "RSYNC_CONNECT_PROG", "TAR_OPTIONS", "ZIPOPT",
    "CURL_HOME", "WGETRC", "RIPGREP_CONFIG_PATH",
    /* Git. */
    "GIT_CONFIG*", "GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_EXEC_PATH",
    "GIT_TEMPLATE_DIR", "GIT_SSH*", "GIT_ASKPASS", "GIT_PROXY_COMMAND", "GIT_ALLOW_PROTOCOL",
    "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GIT_PAGER", "GIT_EXTERNAL_DIFF", "GIT_TRACE*",
    /* Interpreters. */
    "PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE", "PYTHONINSPECT",
    "PYTHONWARNINGS", "PYTHONBREAKPOINT", "PYTHONPYCACHEPREFIX", "PYTHONPLATLIBDIR",
    "PYTHONEXECUTABLE", "PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYENV_*", "VIRTUAL_ENV", "PIP_*", "UV_*",
    "NODE_OPTIONS", "NODE_PATH", "NODE_REPL_EXTERNAL_MODULE", "YARN_*", "COREPACK_*", "NVM_*",
    "VOLTA_HOME", "BUN_*", "PERL*", "RUBY*", "GEM_*", "BUNDLE_*", "RBENV_*", "ASDF_*", "MISE_*",
    "LUA_*", "PHPRC", "PHP_INI_SCAN_DIR", "TCLLIBPATH", "R_PROFILE*", "R_ENVIRON*", "R_LIBS*",
    "AWKPATH", "AWKLIBPATH", "JAVA_HOME", "JAVA_OPTS", "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS",
    "JDK_JAVA_OPTIONS", "CLASSPATH", "MAVEN_*", "GRADLE_*", "DOTNET_STARTUP_HOOKS", "CORECLR_*",
    /* Build tools. */
    "MAKE", "MAKEFLAGS", "MAKEFILES", "MFLAGS", "GNUMAKEFLAGS", "CMAKE_*", "CC", "CXX", "CPP", "LD",
    "AR", "AS", "RM", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS", "CPATH", "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX", "PKG_CONFIG*",
    "CARGO", "CARGO_HOME", "CARGO_ALIAS_*", "CARGO_BUILD_RUST*", "CARGO_ENCODED_*", "CARGO_TARGET_*",
    "RUSTC*", "RUSTDOC*", "RUSTFLAGS", "RUSTUP_*", "GOROOT", "GOPATH", "GOFLAGS", "GOENV",
    "GOTOOLCHAIN", "GOCACHEPROG", "CGO_*",
    /* Settings that can name a credential helper or a plug-in. */
    "KUBECONFIG", "DOCKER_CONFIG", "AWS_CONFIG_FILE", "ANSIBLE_*", "TF_CLI_*",
};
/* clang-format on */

struct patterns steering_patterns(struct arena *arena)
{
    return patterns_make(arena, names, ARRAY_LENGTH(names));
}

bool steering_includes(const struct patterns *steering, const char *name, size_t length)
{
    if (patterns_match(steering, name, length))
        return true;
    return length >= sizeof(NPM_PREFIX) &&
           strncasecmp(name, NPM_PREFIX, sizeof(NPM_PREFIX) - 1) == 0;
}
