package aws

import (
	"errors"
	"net/http"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/spelling"
	"github.com/keyferry/keyferry/providers/internal/transport"
)

const (
	stsPeer            transport.Peer = "AWS STS"
	agentPeer          transport.Peer = "The EKS Pod Identity agent"
	secretsManagerPeer transport.Peer = "AWS Secrets Manager"
	parameterStorePeer transport.Peer = "AWS Parameter Store"
)

var isCode = spelling.Of(`[A-Za-z]+`, 64)

// errorCode is the only part of AWS's errors that is passed on. Their messages name accounts and roles.
func errorCode(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && isCode(refusal.ErrorCode()) && refusal.ErrorCode() != "UnknownError" {
		return refusal.ErrorCode()
	}
	return ""
}

// isDenial reports whether AWS knew the caller, and its policies said no.
func isDenial(err error) bool {
	code := errorCode(err)
	return code == "AccessDenied" || code == "AccessDeniedException"
}

// classify handles the failures that mean the same whatever the call.
func classify(peer transport.Peer, err error) error {
	code := errorCode(err)
	switch code {
	case "Throttling", "ThrottlingException", "TooManyRequestsException", "RequestLimitExceeded":
		return peer.Throttled(nil)
	case "ExpiredToken", "ExpiredTokenException":
		return providers.Errorf(providers.Denied, "%s says that the credentials that keyferry used have expired: replace them", peer)
	case "UnrecognizedClientException", "InvalidClientTokenId", "InvalidSignatureException", "SignatureDoesNotMatch", "IncompleteSignature", "IncompleteSignatureException":
		return providers.Errorf(providers.Denied, "%s does not accept the credentials that keyferry used (%s): check the access key, the region and the node's clock", peer, code)
	case "InternalServiceError", "InternalServerError", "InternalFailure", "ServiceUnavailable", "IDPCommunicationError":
		return providers.Errorf(providers.Unavailable, "%s failed (%s): check AWS's health", peer, code)
	}
	reply, replied := errors.AsType[*smithyhttp.ResponseError](err)
	switch {
	case !replied || reply.HTTPStatusCode() == 0:
		return peer.Failure(err)
	case code != "" && reply.HTTPStatusCode() == http.StatusBadRequest:
		return providers.Errorf(providers.Invalid, "%s refused the request (%s): check the name, and the source's endpoint", peer, code)
	}
	return peer.Status(reply.HTTPStatusCode(), reply.Response.Header)
}

// An agentError is a reply of the EKS Pod Identity agent, whose type the SDK does not export.
type agentError interface {
	smithy.APIError
	HTTPStatusCode() int
}

// agentFailure goes by the status, since the agent passes AWS's refusals on as plain text with no code.
func agentFailure(status int) error {
	switch status {
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return providers.Errorf(providers.Denied, "AWS refused the identity of keyferry's pod (HTTP %d): "+
			"check that both of its ServiceAccounts have a Pod Identity association, and that the role's trust policy "+
			"allows pods.eks.amazonaws.com both sts:AssumeRole and sts:TagSession", status)
	}
	return agentPeer.Status(status, nil)
}
