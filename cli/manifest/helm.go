package manifest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/keyferry/keyferry/cli/output"
)

// isHelmTemplate goes by the file's place, since a template may well parse, and other tools' manifests hold {{ too.
func isHelmTemplate(file string, text []byte) bool {
	path, err := filepath.Abs(file)
	if file == "-" || err != nil || !bytes.Contains(text, []byte("{{")) {
		return false
	}
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if filepath.Base(dir) != "templates" {
			continue
		}
		if _, err := os.Stat(filepath.Join(filepath.Dir(dir), "Chart.yaml")); err == nil {
			return true
		}
	}
	return false
}

func skipped(templates []string) Finding {
	return Finding{File: templates[0], Line: 1, Severity: Note,
		Message: fmt.Sprintf("skipped %s, starting with this one: pass what 'helm template' makes of each chart", output.Count(len(templates), "Helm template"))}
}
