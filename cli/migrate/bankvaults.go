package migrate

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/resolve/expr"
)

const bankVaultsPrefix, newerBankVaultsPrefix = "vault.security.banzaicloud.io/", "secrets-webhook.security.bank-vaults.io/"

// isBankVaults tells its references from a host and port, such as vault:8200.
func isBankVaults(text string) bool {
	rest, found := strings.CutPrefix(strings.TrimPrefix(text, ">>"), "vault:")
	isTransit := strings.HasPrefix(rest, "v") && strings.Contains(rest, ":")
	return found && (strings.Contains(rest, "#") || rest == "login" || isTransit) || strings.Contains(text, "${vault:") || strings.Contains(text, "${>>vault:")
}

func (c *conversion) refuseBankVaultsData() {
	for _, field := range []string{"data", "stringData", "binaryData"} {
		for key, value := range c.Get(field).Entries() {
			decoded, _ := base64.StdEncoding.DecodeString(value.Text()) // It may be plain text.
			if isBankVaults(value.Text()) || isBankVaults(string(decoded)) {
				c.fail(key, "%.100s: keyferry fills no %s in place, so its users would get the reference itself: move it to their %s, or to a SyncedSecret",
					key.Value, c.Kind, declaration.EnvKey)
			}
		}
	}
}

type bankVaults struct {
	*settings
	from    reader
	options []string
}

func (w *workload) convertBankVaults() {
	b := &bankVaults{settings: w.settings(bankVaultsPrefix, newerBankVaultsPrefix)}
	if b.take("mutate") == "skip" || len(b.keys) == 0 && !slices.ContainsFunc(w.containers(), hasBankVaultsVariable) {
		return
	}
	w.allowOnly(b.keys["provider"], b.take("provider"), "vault")
	b.from = w.vaultReader(vaultLogin{
		address: b.take("vault-addr"), namespace: b.take("vault-namespace"), mount: b.take("vault-path"), role: b.take("vault-role"),
		withoutRole: "bank-vaults took its VAULT_ROLE setting, or else the ServiceAccount's name: add " + bankVaultsPrefix + "vault-role",
		// It calls the kubernetes method jwt too.
		method: strings.Replace(b.take("vault-auth-method"), "jwt", "kubernetes", 1),
	}, w.audience())
	if b.isOn("vault-ignore-missing-secrets") {
		b.options = []string{"optional=true"}
	}
	if b.isOn("vault-skip-verify") {
		b.left["vault-skip-verify"] = ""
	}
	for _, container := range w.containers() {
		b.convertVariables(container)
	}
	b.convertPaths()
	w.variables = w.takeBankVaultsReloader()
	b.finish([]string{
		"vault-env-image", "vault-env-daemon", "vault-image", "vault-client-timeout", "enable-json-log", "log-level", "mutate-probes",
		"run-as-", "readonly-root-fs", "psp-", "registry-skip-verify", "service-account-token-volume-name",
		"secret-init-image", "secret-init-daemon", "secret-init-json-log", "vault-log-level", "vault-service-account-token-volume-name",
	}, []string{"vault-skip-verify", "vault-tls-secret"})
}

// takeBankVaultsReloader returns what a changed variable led to. The reloader's annotations have had two prefixes.
func (w *workload) takeBankVaultsReloader() declaration.OnChange {
	policy := declaration.Ignore
	for _, prefix := range []string{"secrets-reloader.security.bank-vaults.io/", "alpha." + bankVaultsPrefix} {
		reloader := w.settings(prefix)
		if reloader.take("reload-on-secret-change") == "true" {
			policy = declaration.Restart
		}
		reloader.take("secret-reload-count")
		reloader.finish(nil, nil)
	}
	return policy
}

// settleVariables comes last, since one on-change serves every tool that the workload used.
func (w *workload) settleVariables() {
	switch policy := w.onChange(); {
	case w.variables == declaration.Ignore && policy == "":
		w.annotate(declaration.OnChangeKey, string(declaration.Ignore))
		w.note("bank-vaults restarts nothing, so the result says %s: ignore; remove that to restart when a value changes", declaration.OnChangeKey)
	case w.variables == declaration.Ignore && policy != declaration.Ignore:
		w.warn(w.Node, "with on-change: %s it will restart when its variables change, which it did not with bank-vaults: check that this suits you", policy)
	case w.variables == declaration.Restart && policy == declaration.Ignore:
		w.warn(w.Node, "with on-change: ignore it will no longer restart when its variables change: remove that if it should")
	}
}

func hasBankVaultsVariable(container manifest.Node) bool {
	return slices.ContainsFunc(container.Get("env").Items(), func(variable manifest.Node) bool { return isBankVaults(variable.Get("value").Text()) })
}

func (b *bankVaults) convertVariables(container manifest.Node) {
	injected, kept := manifest.NewMap(), []manifest.Node(nil)
	for _, variable := range container.Get("env").Items() {
		name, written := variable.Get("name").Text(), variable.Get("value")
		if isBankVaults(written.Text()) {
			injected.Set(name, manifest.NewText(b.value(written).String()))
		} else {
			injected.Delete(name) // The last of one name wins.
			kept = append(kept, variable)
		}
		if variable.Get("valueFrom", "secretKeyRef").Exists() || variable.Get("valueFrom", "configMapKeyRef").Exists() {
			b.noteIndirect()
		}
	}
	if container.Get("envFrom").Exists() {
		b.noteIndirect()
	}
	if len(kept) > 0 {
		container.Set("env", manifest.NewList(kept...))
	} else {
		container.Delete("env")
	}
	b.annotateYAML(declaration.EnvKey+"."+container.Get("name").Text(), injected)
}

func (b *bankVaults) noteIndirect() {
	b.note("bank-vaults also fills references that come from a ConfigMap or Secret: add those with -f, and migrate names any that hold one")
}

// value takes a reference, or text with ${references} in it.
func (b *bankVaults) value(written manifest.Node) *value {
	text := written.Value
	if strings.Contains(text, "$(") {
		b.fail(written, "the kubelet fills $(NAME) in this variable, and keyferry's references are fixed: write it out")
	}
	result, done := &value{}, 0
	inline := inlineReference.FindAllStringSubmatchIndex(text, -1)
	if inline == nil {
		b.read(result, written, text)
		return result
	}
	for _, bounds := range inline {
		result.addText(text[done:bounds[0]])
		b.read(result, written, text[bounds[2]:bounds[3]])
		done = bounds[1]
	}
	result.addText(text[done:])
	return result
}

// inlineReference may end in a key's template, and so in two braces.
var inlineReference = regexp.MustCompile(`\$\{((?:>>)?vault:.*?\}?)\}`)

// read takes vault:PATH#KEY[#VERSION], or >>vault:PATH#KEY[#JSON] for a write. KEY may be a template.
func (b *bankVaults) read(into *value, at manifest.Node, text string) {
	text, isWrite := strings.CutPrefix(text, ">>")
	parts := append(strings.SplitN(strings.TrimPrefix(text, "vault:"), "#", 3), "", "")
	if parts[1] == "" || !strings.HasPrefix(text, "vault:") {
		b.fail(at, "keyferry reads a secret's keys, and gives no login token or transit: leave this workload with its injector")
		return
	}
	from, ref := b.locate(at, parts[0], parts[2], isWrite)
	if !strings.Contains(parts[1], "${") {
		b.checkIssuedField(at, from, ref, parts[1])
		into.add(b.field(at, from, ref, parts[1], b.options...).plain)
		return
	}
	template, err := dialect{left: "${", right: "}", functions: sprigFunctions, lookup: func(_, keys []string) (field, error) {
		if len(keys) > 1 {
			return field{}, errForm
		}
		return b.printedField(at, from, ref, strings.Join(keys, ""), b.options...), nil
	}}.translate(parts[1])
	if err != nil {
		b.fail(at, "%v", err)
		return
	}
	into.append(template)
}

// locate takes what follows the key, which is a version or else the JSON to write.
func (b *bankVaults) locate(at manifest.Node, path, rest string, isWrite bool) (reader, expr.Reference) {
	if path = strings.TrimPrefix(path, "/"); !isWrite && !isEngine(path, nil) {
		b.noteJSON(b.from)
		return b.from, expr.Reference{Path: b.kvPath(at, path), Version: rest}
	}
	var written map[string]string
	if isWrite && rest != "" && json.Unmarshal([]byte(rest), &written) != nil {
		b.fail(at, "what it writes to Vault is not a JSON object of strings: quote each parameter")
	}
	return b.issue(at, b.from, path, parametersOf(written))
}

func (b *bankVaults) convertPaths() {
	var paths string
	var at manifest.Node
	for _, name := range []string{"vault-env-from-path", "vault-from-path"} {
		if text := b.take(name); text != "" {
			paths, at = text, b.keys[name]
		}
	}
	if paths == "" {
		return
	}
	var imports []manifest.Node
	for entry := range strings.SplitSeq(paths, ",") {
		path, version, _ := strings.Cut(strings.TrimSpace(entry), "#")
		from, ref := b.locate(at, path, version, false)
		b.checkIssuedField(at, from, ref, "")
		imports = append(imports, manifest.NewText(b.reference(at, from, ref, append([]string{"null=empty"}, b.options...)...)))
	}
	b.annotateYAML(declaration.EnvFromKey, manifest.NewList(imports...))
	b.annotate(declaration.ContainersKey, "*")
}
