// Package declaration parses a pod's keyferry.io annotations into one type.
package declaration

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/keyferry/keyferry/resolve/expr"
)

// The annotations that users write.
const (
	Prefix = "keyferry.io/"

	EnvKey        = Prefix + "env"
	EnvFromKey    = Prefix + "env-from"
	FilesKey      = Prefix + "files"
	FilesDirKey   = Prefix + "files-dir"
	FileModeKey   = Prefix + "file-mode"
	ContainersKey = Prefix + "containers"
	OnChangeKey   = Prefix + "on-change"
	NotifyKey     = Prefix + "notify"
	WatchKey      = Prefix + "watch"
	TrialKey      = Prefix + "trial"
	WindowKey     = Prefix + "window"
)

const (
	// MaxSize bounds the keys and text of all of a pod's keyferry.io annotations.
	MaxSize = 64 << 10
	// MaxReferences bounds the references of one pod or one synced Secret.
	MaxReferences = 500

	defaultFilesDir = "/var/run/secrets/keyferry"
	defaultFileMode = 0o444
)

// OnChange is what happens to a pod when a value that it holds changes.
type OnChange string

// The values of the on-change annotation.
const (
	Restart OnChange = "restart"
	Ignore  OnChange = "ignore"
	Reload  OnChange = "reload"
)

// A Declaration is everything that a pod's annotations ask for. It never changes once parsed.
type Declaration struct {
	// Shared goes to Containers, or to the default container if there are none.
	Shared     Set
	Containers []string
	// PerContainer is added for one container alone, and wins over Shared.
	PerContainer map[string]Set

	FilesDir string
	FileMode fs.FileMode
	// OnChange is empty when the annotation is absent.
	OnChange OnChange
	Notify   string

	uses []Import
}

// A Set is the variables and files for a container. A file's name is relative to FilesDir unless it lies outside it.
type Set struct {
	Env, Files []Entry
	EnvFrom    []Import
}

// An Entry is one variable or file.
type Entry struct {
	Place
	Name  string
	Value *expr.Value
}

// An Import is one line of env-from.
type Import struct {
	Place
	Reference expr.Reference
}

// A Place is where the user wrote something.
type Place struct{ Annotation, Entry string }

// Wrap says where err arose.
func (p Place) Wrap(err error) error {
	if p.Entry == "" {
		return fmt.Errorf("%s: %w", p.Annotation, err)
	}
	return fmt.Errorf("%s: %s: %w", p.Annotation, p.Entry, err)
}

// Own returns the keyferry.io annotations among all.
func Own(all map[string]string) map[string]string {
	own := map[string]string{}
	for key, text := range all {
		if strings.HasPrefix(key, Prefix) {
			own[key] = text
		}
	}
	return own
}

// Parse reads the keyferry.io annotations, and ignores all others.
// It only checks watch, trial and window, which ParsePolicy returns.
func Parse(annotations map[string]string) (*Declaration, error) {
	var keys []string
	size := 0
	for key, text := range annotations {
		if strings.HasPrefix(key, Prefix) {
			keys, size = append(keys, key), size+len(key)+len(text)
		}
	}
	if size > MaxSize {
		return nil, fmt.Errorf("the %s annotations hold %d bytes, over the limit of %d: use env-from, or keep large templates in the store", Prefix, size, MaxSize)
	}
	slices.Sort(keys)
	whole := spell(keys, annotations)
	if d := recall(whole); d != nil {
		return d, nil
	}
	d := &Declaration{FilesDir: defaultFilesDir, FileMode: defaultFileMode, PerContainer: map[string]Set{}}
	for _, key := range keys {
		if err := d.read(key, annotations[key]); err != nil {
			return nil, Place{Annotation: fmt.Sprintf("%.100s", key)}.Wrap(err)
		}
	}
	for _, set := range d.sets() {
		d.uses = append(d.uses, set.Uses()...)
	}
	if len(d.uses) > MaxReferences {
		return nil, fmt.Errorf("the %s annotations hold %d references, over the limit of %d: use env-from to take many fields at once", Prefix, len(d.uses), MaxReferences)
	}
	if err := CheckPairs(d.uses); err != nil {
		return nil, err
	}
	// Sorted, files-dir comes after files, so their names are settled against it last.
	if err := d.settleFiles(); err != nil {
		return nil, err
	}
	remember(whole, d)
	return d, nil
}

func (d *Declaration) read(key, text string) (err error) {
	switch key {
	case FilesDirKey:
		d.FilesDir, err = parseFilesDir(scalar(text))
	case FileModeKey:
		d.FileMode, err = parseFileMode(scalar(text))
	case ContainersKey:
		d.Containers, err = parseContainers(text)
	case OnChangeKey:
		d.OnChange, err = ParseOnChange(text)
	case WatchKey:
		_, err = parseWatch(text)
	case TrialKey:
		_, err = parseTrial(text)
	case WindowKey:
		_, err = parseWindow(text)
	case NotifyKey:
		d.Notify, err = parseNotify(scalar(text))
	default:
		name, container, forOne := strings.Cut(strings.TrimPrefix(key, Prefix), ".")
		if !forOne {
			return d.Shared.read(Prefix+name, key, text)
		}
		set := d.PerContainer[container]
		err = set.read(Prefix+name, key, text)
		d.PerContainer[container] = set
	}
	return err
}

func (s *Set) read(kind, key, text string) (err error) {
	switch kind {
	case EnvKey:
		s.Env, err = parseEntries(key, text, checkVariableName)
	case FilesKey:
		s.Files, err = parseEntries(key, text, checkFileName)
	case EnvFromKey:
		s.EnvFrom, err = parseImports(key, text)
	default:
		err = errors.New("there is no such annotation on a pod: use env, env-from or files (each may end in .CONTAINER), " +
			"files-dir, file-mode, containers, on-change, notify, watch, trial or window")
	}
	return err
}

// scalar drops the spaces and quotes that people leave around a one-line setting.
func scalar(text string) string { return strings.Trim(text, " \t\r\n\"'") }

func parseFilesDir(text string) (string, error) {
	dir := path.Clean(text)
	if !path.IsAbs(dir) || dir == "/" || checkFileName(dir) != nil {
		return "", errors.New("write the absolute path of a folder for keyferry alone, such as /etc/secrets")
	}
	return dir, nil
}

func parseFileMode(text string) (fs.FileMode, error) {
	mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
	// Helm turns an unquoted 0640 into 416, which as octal would let everyone read.
	owner, group, others := mode>>6, mode>>3&7, mode&7
	if err != nil || owner&4 == 0 || group&^owner != 0 || others&^group != 0 {
		return 0, errors.New(`write quoted octal permissions such as "0440": the owner must read, the group has no more, and others no more than the group`)
	}
	return fs.FileMode(mode), nil
}

// ParseOnChange reads the on-change annotation, which workloads may carry too.
func ParseOnChange(text string) (OnChange, error) {
	switch policy := OnChange(scalar(text)); policy {
	case Restart, Ignore, Reload:
		return policy, nil
	default:
		return "", errors.New("write restart, ignore or reload")
	}
}

func parseNotify(text string) (string, error) {
	target, err := url.Parse(text)
	if err != nil || target.Scheme != "http" || !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, target.Hostname()) {
		return "", errors.New("write an http URL on localhost, such as http://localhost:8080/-/reload")
	}
	return text, nil
}

// IsEmpty reports whether the set holds nothing.
func (s Set) IsEmpty() bool { return !s.HasVariables() && len(s.Files) == 0 }

// HasVariables reports whether the set may yield a variable.
func (s Set) HasVariables() bool { return len(s.Env) > 0 || len(s.EnvFrom) > 0 }

// Annotation names an annotation that the set, which is not empty, came from.
func (s Set) Annotation() string {
	if len(s.EnvFrom) > 0 {
		return s.EnvFrom[0].Annotation
	}
	return slices.Concat(s.Env, s.Files)[0].Annotation
}

// IsEmpty reports whether there is nothing to inject.
func (d *Declaration) IsEmpty() bool {
	return !slices.ContainsFunc(d.sets(), func(s Set) bool { return !s.IsEmpty() })
}

// For returns what one container gets: its own set, over the shared one if it has a share in that.
func (d *Declaration) For(container string, shares bool) Set {
	own := d.PerContainer[container]
	switch {
	case !shares:
		return own
	case own.IsEmpty():
		return d.Shared
	}
	return Set{
		Env:     override(d.Shared.Env, own.Env),
		Files:   override(d.Shared.Files, own.Files),
		EnvFrom: slices.Concat(d.Shared.EnvFrom, own.EnvFrom),
	}
}

func override(base, winners []Entry) []Entry {
	kept := slices.DeleteFunc(slices.Clone(base), func(entry Entry) bool {
		return slices.ContainsFunc(winners, func(winner Entry) bool { return winner.Name == entry.Name })
	})
	return append(kept, winners...)
}

func (d *Declaration) sets() []Set {
	sets := []Set{d.Shared}
	for _, container := range slices.Sorted(maps.Keys(d.PerContainer)) {
		sets = append(sets, d.PerContainer[container])
	}
	return sets
}

// Uses returns every reference with its place, in an order that depends on the annotations alone.
func (d *Declaration) Uses() []Import { return slices.Clip(d.uses) }

// Uses returns every reference in the set with its place.
func (s Set) Uses() []Import {
	uses := slices.Clone(s.EnvFrom)
	for _, entry := range slices.Concat(s.Env, s.Files) {
		for _, ref := range entry.Value.References {
			uses = append(uses, Import{entry.Place, ref})
		}
	}
	return uses
}
