package providers

import (
	"bytes"
	"fmt"
	"io"
)

const redacted = "[redacted]"

// Bytes is secret content. It prints and marshals as "[redacted]", so using it takes a conversion.
type Bytes []byte

// Format hides the content from every fmt verb.
func (Bytes) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText hides the content from JSON and log encoders.
func (Bytes) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// A Token is secret text. It prints and marshals as Bytes do, and can be compared.
type Token string

// Format hides the text from every fmt verb.
func (Token) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText hides the text from JSON and log encoders.
func (Token) MarshalText() ([]byte, error) { return []byte(redacted), nil }

func (b Bytes) trimmed() string { return string(bytes.TrimSpace(b)) }
