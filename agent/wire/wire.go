// Package wire is what admission, delivery and the agent agree on: paths, variables and messages.
// Pods outlive upgrades and run their agent again after a reboot, so all of it may grow but never change.
package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"strconv"
	"time"
)

// The delivery endpoint.
const (
	Port        = 9444
	Audience    = "keyferry.io/delivery"
	DeliverPath = "/v1/deliver"
	ReloadPath  = "/v1/reload"
	// CommandPath takes a Ticket in place of the pod's token.
	CommandPath = "/v1/command"
	// ServerName is in delivery's certificate, whatever address it is reached at.
	ServerName = "delivery.keyferry.internal"

	// MaxRequestSize bounds a request's body, which is mostly pull secrets.
	MaxRequestSize = 1 << 20
	// MaxPayloadSize bounds all that one pod gets.
	MaxPayloadSize = 8 << 20
)

// The agent's container.
const (
	// AddressesVariable lists delivery's addresses, with commas between, in the order to try them.
	AddressesVariable = "KEYFERRY_ADDRESSES"
	// CAVariable is delivery's CA certificate, as base64 DER.
	CAVariable = "KEYFERRY_CA"

	VolumeDir   = "/run/keyferry/volume"
	IdentityDir = "/run/keyferry/identity"
	// TokenFile, StoreTokensDir and PullSecretsDir are inside IdentityDir.
	TokenFile      = "token"
	StoreTokensDir = "stores"
	PullSecretsDir = "pull"

	InitCommand   = "init"
	ReloadCommand = "reload"
)

// A container that gets variables.
const (
	LauncherDir = "/.keyferry"
	Launcher    = LauncherDir + "/agent"
	// ConfirmedFile is where a launcher keeps the command to run if keyferry does not answer.
	ConfirmedFile = LauncherDir + "-command"
	// ExecCommand runs its arguments. EntrypointCommand runs the image's command.
	ExecCommand       = "exec"
	EntrypointCommand = "entrypoint"
	// Marker replaces the "$(" of a "$(NAME)" that the launcher must expand. The kubelet leaves it alone.
	Marker = "$(keyferry:"
)

// StoreTokenName is that of the file in StoreTokensDir with the pod's token for an audience, which may be any text.
func StoreTokenName(audience string) string {
	sum := sha256.Sum256([]byte(audience))
	return hex.EncodeToString(sum[:8])
}

// LauncherSubPath is where in the volume a container's LauncherDir is.
func LauncherSubPath(container string) string { return container + "/launcher" }

// ConfirmedSubPath is where in the volume a container's ConfirmedFile is.
func ConfirmedSubPath(container string) string { return container + "/command" }

// FilesSubPath is where in the volume a container's files-dir is.
func FilesSubPath(container string) string { return container + "/files" }

// MountedSubPath is where in the volume a container's nth file with an absolute path is.
func MountedSubPath(container string, n int) string { return container + "/mounted/" + strconv.Itoa(n) }

// A Request is the body of a call to any path. Who is asking, and for what, comes from the token alone.
type Request struct {
	// Architecture and PullSecrets serve the look-up of an image's command.
	Architecture string   `json:"architecture,omitempty"`
	PullSecrets  [][]byte `json:"pullSecrets,omitempty"`
	// StoreTokens are the files in StoreTokensDir, by name.
	StoreTokens map[string]string `json:"storeTokens,omitempty"`
	// FilesDigest makes a reload wait until the files differ.
	FilesDigest string `json:"filesDigest,omitempty"`
	// Created is when a launcher's process was made, by the node's clock.
	Created time.Time `json:"created,omitzero"`
	// Presumes is set by a launcher that will run the command it has unless it hears something soon.
	Presumes bool `json:"presumes,omitempty"`
}

// A Payload is all of a pod's secrets. That of a reload has only the containers' Files.
type Payload struct {
	Containers []Container `json:"containers"`
	FileMode   fs.FileMode `json:"fileMode"`
	// Receipt becomes the agent's termination message.
	Receipt     string `json:"receipt,omitempty"`
	FilesDigest string `json:"filesDigest,omitempty"`
	Notify      string `json:"notify,omitempty"`
	// A launcher gets the Command to run, or the reason that it must run none. With neither, the one that it has is right.
	Command *ImageCommand `json:"command,omitempty"`
	Refusal string        `json:"refusal,omitempty"`
	// OtherImage tells one that Presumes not to, and to ask again: the look-up may take a while.
	OtherImage bool `json:"otherImage,omitempty"`
}

// A Container is one container's part of a payload.
type Container struct {
	Name string `json:"name"`
	// Launch is nil if the container gets no variables.
	Launch *Launch `json:"launch,omitempty"`
	// Files go under files-dir, which the container has unless this is nil.
	Files map[string][]byte `json:"files"`
	// Mounted are the files with absolute paths.
	Mounted [][]byte `json:"mounted,omitempty"`
}

// A Launch is what the launcher needs to start a program.
type Launch struct {
	Env    map[string][]byte `json:"env"`
	Image  ImageCommand      `json:"image,omitzero"`
	Ticket *Ticket           `json:"ticket,omitempty"`
}

// A Ticket lets a launcher ask for the command of the image that its container really runs, and for nothing else.
type Ticket struct {
	Token string `json:"token"`
	// Settled is set if delivery knew which image the node would start, so the first start can do without an answer.
	Settled bool `json:"settled,omitempty"`
	// Waits is set if the container's end would count as a failure of its pod or Job.
	Waits bool `json:"waits,omitempty"`
	// The agent adds its own AddressesVariable and CAVariable.
	Addresses string `json:"addresses,omitempty"`
	CA        string `json:"ca,omitempty"`
}

// An ImageCommand is what an image runs by default.
type ImageCommand struct {
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
}
