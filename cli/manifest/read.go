// Package manifest reads Kubernetes manifests as kubectl does, and remembers the line that each part came from.
package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 64 << 20
	// All of the input, with its aliases written out, may take aliasMemory and aliasFactor times what it takes as written.
	aliasMemory, aliasFactor = 256 << 20, 10
)

// An Object is one manifest, or one item of a List. Its kind is empty in other YAML, such as a chart's values.
type Object struct {
	Node
	File string
	// Line is where it starts.
	Line                              int
	APIVersion, Kind, Name, Namespace string
	// Repeats are the keys that a later one of the same name replaced.
	Repeats []Repeat
}

// A Repeat is a key, and the value that it lost.
type Repeat struct{ Key, Lost Node }

func newObject(file string, node Node) *Object {
	metadata := node.Get("metadata")
	return &Object{
		Node: node, File: file, Line: node.Line, APIVersion: node.Get("apiVersion").Text(), Kind: node.Get("kind").Text(),
		Name: cmp.Or(metadata.Get("name").Text(), metadata.Get("generateName").Text()), Namespace: metadata.Get("namespace").Text(),
	}
}

// Stub is the object without its content, for keeping: it can still say what and where it is.
func (o *Object) Stub() *Object {
	stub := *o
	stub.Node, stub.Repeats = Node{}, nil
	return &stub
}

// Group is the object's API group.
func (o *Object) Group() string {
	return o.APIVersion[:max(strings.LastIndex(o.APIVersion, "/"), 0)]
}

// Template returns the pod or pod template in an object, if it has one.
func (o *Object) Template() Node {
	switch {
	case o.Kind == "Pod":
		return o.Node
	case o.Kind == "PodTemplate":
		return o.Get("template")
	case o.Kind == "CronJob":
		return o.Get("spec", "jobTemplate", "spec", "template")
	case o.Get("spec", "template", "spec", "containers").Exists(),
		slices.Contains([]string{"Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job"}, o.Kind):
		return o.Get("spec", "template")
	default:
		return Node{}
	}
}

// Read takes files, folders and "-". Text that does not parse is a finding, so that it hides nothing else.
func Read(paths []string, stdin io.Reader) (*Objects, *FindingSet, error) {
	r := reader{objects: &Objects{}, findings: &FindingSet{}}
	seen := map[string]bool{}
	for _, path := range paths {
		files, err := filesIn(path)
		if err != nil {
			return nil, nil, fmt.Errorf("%w: give -f a file, a folder, or - for standard input", err)
		}
		for _, file := range files {
			if seen[file] {
				continue
			}
			seen[file] = true
			name, text, err := load(file, stdin)
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", name, err)
			}
			if isHelmTemplate(file, text) {
				r.objects.Templates = append(r.objects.Templates, file)
				continue
			}
			for d := range split(name, text) {
				if !d.fit(r.add) {
					return nil, nil, r.err
				}
			}
		}
	}
	if err := r.parseBatch(); err != nil {
		return nil, nil, err
	}
	if len(r.objects.Templates) > 0 {
		r.findings.Add(skipped(r.objects.Templates))
	} else if !r.hasManifest { // A failed command at the head of a pipe must not pass for a clean result.
		return nil, nil, fmt.Errorf("there is no manifest in %s: give -f YAML or JSON whose objects have a kind", strings.Join(paths, ", "))
	}
	return r.objects, r.findings, nil
}

// A reader parses documents a batch at a time, and packs what they hold.
type reader struct {
	objects  *Objects
	findings *FindingSet
	// hasManifest is set by text that does not parse too, since that may be one.
	hasManifest bool
	batch       []document
	// The memory of the batch, and of all that was read, as written and with aliases written out.
	memory, written, expanded int
	err                       error
}

func (r *reader) add(d document) bool {
	r.batch, r.memory = append(r.batch, d), r.memory+d.size.plus(size{2, len(d.text)}).memory()
	if r.memory > batchMemory {
		r.err = r.parseBatch()
	}
	return r.err == nil
}

func (r *reader) parseBatch() error {
	batch, results := r.batch, make([]parsed, len(r.batch))
	r.batch, r.memory, r.written = nil, 0, r.written+r.memory
	InParallel(len(batch), func(i int) { results[i] = batch[i].parse() })
	for i, result := range results {
		if r.expanded += result.size.memory(); r.expanded > aliasMemory+aliasFactor*r.written {
			return fmt.Errorf("%s:%d: the aliases of the documents up to here expand too far: write them out more simply, or give fewer at a time", batch[i].file, batch[i].offset+1)
		}
		r.findings.Add(result.findings...)
		r.hasManifest = r.hasManifest || len(result.findings) > 0
		for _, object := range result.objects {
			r.objects.Add(object)
			r.hasManifest = r.hasManifest || object.Kind != ""
		}
	}
	return checkMemory()
}

// Parse reads the manifests in a text of keyferry's own, all at once. Objects share what their aliases lead to.
func Parse(file, text string) (objects []*Object, findings Findings) {
	for d := range split(file, []byte(text)) {
		result := d.parse()
		objects, findings = append(objects, result.objects...), append(findings, result.findings...)
	}
	return objects, findings
}

// InParallel calls do for each number below n, on every core.
func InParallel(n int, do func(i int)) {
	var workers sync.WaitGroup
	var taken atomic.Int64
	for range min(n, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(taken.Add(1)); i <= n; i = int(taken.Add(1)) {
				do(i - 1)
			}
		})
	}
	workers.Wait()
}

// filesIn takes a folder's manifests at any depth, less hidden ones.
func filesIn(path string) (files []string, err error) {
	if path == "-" {
		return []string{path}, nil
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{filepath.Clean(path)}, err
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			files = append(files, filepath.Join(path, name))
		}
		return nil
	})
	return files, err
}

func load(file string, stdin io.Reader) (name string, text []byte, err error) {
	// A buffer that grows needs twice the room, and the pages of one that is too large are never touched.
	name, in, room := "<stdin>", stdin, int64(maxFileSize)
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return file, nil, cmp.Or(errors.Unwrap(err), err)
		}
		defer opened.Close()
		if info, err := opened.Stat(); err == nil && info.Mode().IsRegular() {
			room = min(room, info.Size())
		}
		name, in = file, opened
	}
	if room > maxFileSize/4 {
		debug.FreeOSMemory() // There is no room for the last file's text beside this one's.
	}
	content := bytes.NewBuffer(make([]byte, 0, room+1+bytes.MinRead))
	_, err = content.ReadFrom(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if content.Len() > maxFileSize {
		err = fmt.Errorf("it is over the limit of %d MiB: split it", maxFileSize>>20)
	}
	if int64(content.Len()) < room/4 { // Go counts the whole buffer toward its limit.
		return name, bytes.Clone(content.Bytes()), err
	}
	return name, content.Bytes(), err
}
