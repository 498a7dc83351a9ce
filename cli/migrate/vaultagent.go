package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/cli/manifest"
)

const vaultAgentPrefix = "vault.hashicorp.com/"

type vaultAgent struct {
	*settings
	from reader
	// dir and keepCase are the defaults for each file.
	dir      string
	keepCase bool
	// defaultTemplate has %q for the path.
	defaultTemplate string
}

func (w *workload) convertVaultAgent() {
	a := &vaultAgent{settings: w.settings(vaultAgentPrefix)}
	if !a.isOn("agent-inject") {
		return
	}
	a.from = w.vaultReader(vaultLogin{
		address: a.take("service"), namespace: a.take("namespace"), method: a.take("auth-type"), mount: a.take("auth-path"), role: a.take("role"),
		withoutRole: "Vault Agent needs one, unless a jwt mount has a default_role: add " + vaultAgentPrefix + "role",
	}, w.audience())
	a.dir, a.keepCase = path.Clean(cmp.Or(a.take("secret-volume-path"), "/vault/secrets")), a.isOn("preserve-secret-case")

	a.defaultTemplate = "{{ with secret %q }}{{ range $k, $v := .Data }}{{ $k }}: {{ $v }}\n{{ end }}{{ end }}"
	if strings.EqualFold(a.take("agent-inject-default-template"), "json") {
		a.defaultTemplate = "{{ with secret %q }}{{ .Data | toJSON }}\n{{ end }}"
	}
	files, modes := manifest.NewMap(), sets.New[string]()
	for _, name := range a.secretNames() {
		if file, content := a.file(name); content != nil {
			files.Set(file, manifest.NewText(content.String()))
		}
		modes.Insert(a.take("agent-inject-perms-" + name))
	}
	if len(modes) == 0 {
		w.fail(a.keys["agent-inject"], "it asks Vault Agent for no file, so it needs a token or a proxy, and keyferry gives neither: leave it with its injector")
	} else if len(modes) > 1 {
		w.fail(a.keys["agent-inject"], "its files have different modes, and keyferry gives a pod's files one: give them the same agent-inject-perms")
	}
	w.annotateYAML(declaration.FilesKey, files)
	w.annotate(declaration.FilesDirKey, a.dir)
	if mode, _ := modes.PopAny(); mode != "" {
		w.annotate(declaration.FileModeKey, mode)
	}
	if w.template.Get("metadata", "annotations", declaration.EnvFromKey).Exists() {
		w.fail(a.keys["agent-inject"], "its variables and its files go to different containers, and keyferry has one list for both: move this workload by hand")
	}
	w.annotate(declaration.ContainersKey, a.receivers())
	policy := declaration.Reload
	if a.isOn("agent-pre-populate-only") {
		policy = declaration.Ignore
	}
	w.annotate(declaration.OnChangeKey, string(policy))
	if own := w.onChange(); own != policy {
		w.warn(w.Node, "its own on-change: %s wins over the pod template's %s, which is what Vault Agent did: remove it, or check that this suits you", own, policy)
	}
	if a.isOn("tls-skip-verify") {
		a.left["tls-skip-verify"] = ""
	}
	a.finish([]string{
		"agent-inject-status", "agent-image", "agent-init-first", "agent-pre-populate", "agent-limits-", "agent-requests-", "agent-revoke-", "agent-run-as-",
		"agent-set-security-context", "agent-service-account-token-volume-name", "agent-auto-auth-exit-on-err", "agent-disable-", "agent-telemetry",
		"agent-enable-quit", "log-", "client-max-retries", "client-timeout", "go-max-procs", "auth-min-backoff",
		"auth-max-backoff", "template-", "error-on-missing-key",
	}, []string{"tls-", "ca-cert"})
}

func (a *vaultAgent) secretNames() []string {
	names := sets.New[string]()
	for key := range maps.Keys(a.left) {
		for _, prefix := range []string{"agent-inject-secret-", "agent-inject-template-"} {
			if name, found := strings.CutPrefix(key, prefix); found && !strings.HasPrefix(key, "agent-inject-template-file-") {
				names.Insert(name)
			}
		}
	}
	return sets.List(names)
}

// file returns a name under the folder, or an absolute path outside it.
func (a *vaultAgent) file(name string) (string, *value) {
	key, file := "agent-inject-template-"+name, name
	if keepCase := a.isOn("preserve-secret-case-" + name); !keepCase && !a.keepCase {
		file = strings.ToLower(name)
	}
	file = path.Join(cmp.Or(a.take("secret-volume-path-"+name), a.dir), cmp.Or(a.take("agent-inject-file-"+name), file))
	file, inDir := strings.CutPrefix(file, a.dir+"/")
	if !inDir {
		a.warn(a.keys[key], "%.200s is outside %s, so a change to it restarts the pod: move it there to have it reloaded", file, a.dir)
	}
	text, at := a.left[key], cmp.Or(a.keys[key], a.keys["agent-inject-secret-"+name])
	if secret := a.take("agent-inject-secret-" + name); a.take(key) == "" {
		text = fmt.Sprintf(a.defaultTemplate, secret)
	}
	content, err := a.dialect(at).translate(text)
	if err != nil {
		a.fail(at, "%.150s: %v", at.Text(), err)
		return "", nil
	}
	return file, content
}

// receivers are those named, or all containers. Init containers get the files whatever is named.
func (a *vaultAgent) receivers() string {
	named := strings.FieldsFunc(a.take("agent-inject-containers"), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(named) == 0 {
		return "*"
	}
	for _, container := range a.template.Get("spec", "initContainers").Items() {
		if name := container.Get("name").Text(); !slices.Contains(named, name) {
			named = append(named, name)
		}
	}
	return strings.Join(named, ",")
}
