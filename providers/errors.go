package providers

import (
	"errors"
	"fmt"
	"time"
)

// A Class says what a failure means, and so what keyferry does about it.
// It is also the reason shown in conditions, events, metrics and audit lines.
type Class string

const (
	// NotFound means the store answered that the secret, version or field does not exist.
	// It is the only class that optional=true forgives.
	NotFound Class = "NotFound"
	// Denied means the store or an access rule refused the identity or the read.
	Denied Class = "Denied"
	// Throttled means the store asked for fewer requests.
	Throttled Class = "Throttled"
	// Unavailable means the store gave no usable answer: down, sealed, silent or garbled.
	Unavailable Class = "Unavailable"
	// Invalid means the request, the settings or the stored content can never work as they are.
	Invalid Class = "Invalid"
)

// IsOutage reports whether the store has said nothing about the secret, so that the last good value may stand in.
func (c Class) IsOutage() bool { return c == Throttled || c == Unavailable }

// An Error is a classified failure. Tenants read its message: it gives cause and fix,
// and never holds a value, a credential or an unparsed reply.
type Error struct {
	Class   Class
	Message string
	// RetryAfter is how long the store asked to be left alone, if it said.
	RetryAfter time.Duration
	// Elsewhere is set when the path is not known to be of the sort that Request.Engine says, so that it may be of the other.
	Elsewhere bool
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an *Error of the given class.
func Errorf(class Class, format string, args ...any) error {
	return &Error{Class: class, Message: fmt.Sprintf(format, args...)}
}

// ClassOf returns the class of err. What nobody classified is Invalid, which forgives nothing.
func ClassOf(err error) Class {
	if classified, ok := errors.AsType[*Error](err); ok {
		return classified.Class
	}
	return Invalid
}
