package resolve

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/expr"
)

// MaxIssued bounds the issued values of one pod or Secret, since a receipt names them all.
const MaxIssued = 16

var errNotIssued = errors.New("its value has yet to be issued")

// Values are what references come to. A Snapshot and its Outline are the two sorts.
type Values interface {
	Value(value *expr.Value) (content providers.Bytes, present bool, err error)
	Import(ref expr.Reference) (map[string]providers.Bytes, error)
}

// Grants returns one for each read whose value must be issued, and given to Fill, before it can be used.
func (s *Snapshot) Grants() (grants []Grant) {
	for _, read := range s.reads {
		if read.secret.Issued {
			grants = append(grants, Grant{read.Reference, read.key, read.source})
		}
	}
	return grants
}

// Fill puts in the value that was issued for a grant.
func (s *Snapshot) Fill(grant Grant, secret providers.Secret) {
	read := s.byID[grant.Reference]
	secret.Issued = true
	read.reading, read.filled, read.Stale = &reading{started: read.started, secret: secret}, true, false
}

// IsIssued reports whether each holder of ref gets a value of its own.
func (s *Snapshot) IsIssued(ref expr.Reference) bool {
	read, err := s.read(ref)
	return err == nil && read.secret.Issued
}

// Rotates reports whether the store itself replaces the value of ref, so that the earlier one no longer works.
func (s *Snapshot) Rotates(ref expr.Reference) bool {
	read, err := s.read(ref)
	return err == nil && !read.secret.Rotates.IsZero()
}

// CheckPairs refuses values that have taken one half of a pair from one engine's answer, and the other half from another.
func (s *Snapshot) CheckPairs() error {
	alone := func(half, other []string) int {
		return slices.IndexFunc(s.reads, func(read *Read) bool {
			return read.key.Engine && read.document != nil && slices.ContainsFunc(half, read.document.Gave) && !slices.ContainsFunc(other, read.document.Gave)
		})
	}
	for _, pair := range expr.Pairs {
		if public, secret := alone(pair.Public, pair.Secret), alone(pair.Secret, pair.Public); public >= 0 && secret >= 0 {
			return fmt.Errorf("the %s of %s would not match the %s of %s: take both from one reference, with the same source, path and options",
				pair.Secret[0], s.reads[secret].Reference, strings.Join(pair.Public, " or "), s.reads[public].Reference)
		}
	}
	return nil
}

// An Outline is a snapshot less its issued values. It is the same for all pods of a workload, and is for digests alone.
type Outline struct{ snapshot *Snapshot }

// Outline needs no Fill, and is the same after one.
func (s *Snapshot) Outline() Outline { return Outline{s} }

// Value gives, for one that needs an issued value, a text that changes with the other secrets that go into it.
func (o Outline) Value(value *expr.Value) (content providers.Bytes, present bool, err error) {
	if !slices.ContainsFunc(value.References, o.snapshot.IsIssued) {
		return o.snapshot.Value(value)
	}
	for _, ref := range value.References {
		selected, err := o.Select(ref)
		if err != nil {
			return nil, false, err
		}
		for _, name := range slices.Sorted(maps.Keys(selected)) {
			sum := sha256.Sum256(slices.Concat([]byte(name), []byte{0}, selected[name]))
			content = hex.AppendEncode(content, sum[:])
		}
		content = append(content, ' ')
	}
	return content, true, nil
}

// Import gives nothing of an issued value.
func (o Outline) Import(ref expr.Reference) (map[string]providers.Bytes, error) {
	if o.snapshot.IsIssued(ref) {
		return map[string]providers.Bytes{}, nil
	}
	return o.snapshot.Import(ref)
}

// Select gives nothing of an issued value.
func (o Outline) Select(ref expr.Reference) (map[string]providers.Bytes, error) {
	if o.snapshot.IsIssued(ref) {
		return map[string]providers.Bytes{}, nil
	}
	return o.snapshot.Select(ref)
}

// VersionOf is empty for an issued value.
func (o Outline) VersionOf(ref expr.Reference) string {
	if o.snapshot.IsIssued(ref) {
		return ""
	}
	return o.snapshot.VersionOf(ref)
}
