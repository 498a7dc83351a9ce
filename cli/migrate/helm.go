package migrate

import (
	"bytes"
	"fmt"
	"os"
	"regexp"

	"github.com/keyferry/keyferry/cli/manifest"
)

var toolDomain = regexp.MustCompile(`(external-secrets\.io|kubernetes-client\.io|onepassword\.com|1password\.io|bitnami\.com|` +
	`(vault|secrets)\.hashicorp\.com|banzaicloud\.io|bank-vaults\.io|reloader\.stakater\.com|secrets-store\.csi\.x-k8s\.io)/(v1|[a-z]+-|auto|reload|search|role|provider)`)

// nameTemplates keeps a run that passed over some of the work from looking complete.
func (m *migration) nameTemplates(files []string) error {
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if found := toolDomain.FindSubmatchIndex(text); found != nil {
			m.Findings.Add(manifest.Finding{File: file, Line: 1 + bytes.Count(text[:found[0]], []byte("\n")), Severity: manifest.Warning,
				Message: fmt.Sprintf("this Helm template uses %s, and is not converted: pass what 'helm template' makes of it, and put the result in the chart", text[found[2]:found[3]])})
		}
	}
	return nil
}
