// Package payload works out what a pod gets from what it declared. Delivery hands
// that over, and the reconciler compares it with what the pod was handed. It does no I/O.
package payload

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	// maxVariableSize is Linux's limit for NAME=VALUE and its closing NUL.
	maxVariableSize = 128 << 10
	// maxEnvironmentSize is half of what Linux usually allows for a program's variables and arguments.
	maxEnvironmentSize = 1 << 20
)

var errTooLarge = fmt.Errorf("the pod's secrets come to over %d bytes: give large ones to fewer containers, or sync them to a Secret", wire.MaxPayloadSize)

// A Plan is a frozen declaration, parsed and laid out by container.
type Plan struct {
	*declaration.Declaration
	Targets []Target
}

// A Target is a container and what it gets.
type Target struct {
	declaration.Target
	declaration.Set
}

// NewPlan reads the declaration in an agent's container. A pod can bring its own, so it is checked as at admission.
func NewPlan(frozenText string) (*Plan, error) {
	frozen, err := declaration.Thaw(frozenText)
	if err != nil {
		return nil, err
	}
	plan := &Plan{}
	if plan.Declaration, err = declaration.Parse(frozen.Annotations); err != nil {
		return nil, err
	}
	for _, target := range frozen.Targets {
		plan.Targets = append(plan.Targets, Target{target, plan.For(target.Name, target.Shares)})
	}
	return plan, nil
}

// Reloadable is the part of the plan that a sidecar keeps current. It is empty without on-change: reload.
func (p *Plan) Reloadable() *Plan {
	return p.part(func(set declaration.Set) declaration.Set { return declaration.Set{Files: p.files(set, true)} })
}

// Fixed is the part of the plan that only a new pod can get afresh.
func (p *Plan) Fixed() *Plan {
	return p.part(func(set declaration.Set) declaration.Set {
		set.Files = p.files(set, false)
		return set
	})
}

// Reread is the part of Reloadable that reaches a program: an init container that has ended reads nothing again.
func (p *Plan) Reread(oneOff []string) *Plan {
	part := p.Reloadable()
	part.Targets = slices.DeleteFunc(part.Targets, func(t Target) bool { return slices.Contains(oneOff, t.Name) })
	return part
}

// Replaceable reports whether a reload can replace an issued value. It cannot if a variable or a fixed file has
// any of it, or a password would come to stand beside another's user name.
func (p *Plan) Replaceable(oneOff []string) func(expr.Reference) bool {
	replaceable := map[expr.Reference]bool{}
	for _, ref := range p.Reread(oneOff).References() {
		replaceable[ref.Whole()] = true
	}
	for _, ref := range p.Fixed().References() {
		delete(replaceable, ref.Whole())
	}
	return func(ref expr.Reference) bool { return replaceable[ref.Whole()] }
}

func (p *Plan) part(keep func(declaration.Set) declaration.Set) *Plan {
	part := &Plan{Declaration: p.Declaration}
	for _, target := range p.Targets {
		part.Targets = append(part.Targets, Target{target.Target, keep(target.Set)})
	}
	return part
}

func (p *Plan) files(set declaration.Set, reloadable bool) []declaration.Entry {
	return slices.DeleteFunc(slices.Clone(set.Files), func(file declaration.Entry) bool {
		return reloadable != (p.OnChange == declaration.Reload && !path.IsAbs(file.Name))
	})
}

// References returns each reference of the plan once, in an order that depends on the declaration alone.
func (p *Plan) References() (references []expr.Reference) {
	seen := map[expr.Reference]bool{}
	for _, target := range p.Targets {
		for _, use := range target.Uses() {
			if !seen[use.Reference] {
				seen[use.Reference] = true
				references = append(references, use.Reference)
			}
		}
	}
	return references
}

// Build computes every container's variables and files, or none.
func (p *Plan) Build(snapshot resolve.Values) ([]wire.Container, error) {
	containers, size := make([]wire.Container, len(p.Targets)), 0
	for i, target := range p.Targets {
		container := &containers[i]
		container.Name = target.Name
		if target.HasVariables() {
			env, envSize, err := variables(target, snapshot)
			if err != nil {
				return nil, err
			}
			container.Launch, size = &wire.Launch{Env: env}, size+envSize
		}
		for _, file := range target.Files {
			content, present, err := snapshot.Value(file.Value)
			if size += len(content); err == nil && size > wire.MaxPayloadSize {
				err = errTooLarge
			}
			if err != nil {
				return nil, file.Wrap(err)
			}
			addFile(container, file.Name, content, present)
		}
		if size > wire.MaxPayloadSize {
			return nil, errTooLarge
		}
	}
	return containers, nil
}

func addFile(container *wire.Container, name string, content providers.Bytes, present bool) {
	if path.IsAbs(name) {
		container.Mounted = append(container.Mounted, content)
		return
	}
	if container.Files == nil {
		container.Files = map[string][]byte{}
	}
	if present {
		container.Files[name] = content
	}
}

func variables(target Target, snapshot resolve.Values) (env map[string][]byte, size int, err error) {
	env, origins := map[string][]byte{}, map[string]declaration.Place{}
	for _, entry := range target.EnvFrom {
		fields, err := snapshot.Import(entry.Reference)
		if err != nil {
			return nil, 0, entry.Wrap(err)
		}
		for name, content := range fields {
			env[name], origins[name] = content, entry.Place
		}
	}
	for _, name := range target.Named {
		delete(env, name)
	}
	for _, entry := range target.Env {
		content, present, err := snapshot.Value(entry.Value)
		if err != nil {
			return nil, 0, entry.Wrap(err)
		}
		if present {
			env[entry.Name], origins[entry.Name] = content, entry.Place
		}
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if err := checkVariable(name, env[name]); err != nil {
			return nil, 0, origins[name].Wrap(fmt.Errorf("%.100q cannot be a variable, since %w: use a file, with %s", name, err, declaration.FilesKey))
		}
		size += len(name) + len(env[name])
	}
	if size > maxEnvironmentSize {
		return nil, 0, fmt.Errorf("the variables of the container %q come to over %d bytes: use a file for large ones, with %s",
			target.Name, maxEnvironmentSize, declaration.FilesKey)
	}
	return env, size, nil
}

func checkVariable(name string, content []byte) error {
	switch {
	case name == "" || strings.ContainsAny(name, "=\x00"):
		return errors.New("its name is empty or holds = or NUL")
	case bytes.IndexByte(content, 0) >= 0:
		return errors.New("its value holds a NUL byte")
	case len(name)+len(content)+2 > maxVariableSize:
		return fmt.Errorf("it is over Linux's limit of %d bytes", maxVariableSize)
	}
	return nil
}
