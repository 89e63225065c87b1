package httpx

import (
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
)

// seed keeps digests from meaning anything outside this process.
var seed = maphash.MakeSeed()

// Route is a digest of req's method and path, in which segments that look like ids are all the same.
func Route(req *http.Request) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	if req.Method != http.MethodGet { // which may also be spelled ""
		h.WriteString(req.Method)
	}
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		switch {
		case segment == "":
		case looksLikeID(segment):
			h.WriteString("/*")
		default:
			h.WriteByte('/')
			h.WriteString(segment)
		}
	}
	return h.Sum64()
}

// Family is a digest of the first segment of req's path that is not "api" or a version.
func Family(req *http.Request) uint64 {
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		if segment != "api" && !isVersion(segment) && len(segment) > 1 { // X's version is "2"
			if looksLikeID(segment) {
				break
			}

			return maphash.String(seed, segment)
		}
	}
	return 1
}

func isVersion(segment string) bool {
	const longest = 8
	return len(segment) > 1 && len(segment) <= longest && segment[0] == 'v' && '0' <= segment[1] && segment[1] <= '9'
}

// looksLikeID is true of numbers, UUIDs, hashes, tokens and addresses, but not of words or of versions such as v2.
func looksLikeID(segment string) bool {
	const longestWord = 24
	return len(segment) > longestWord || !isVersion(segment) && strings.ContainsAny(segment, "0123456789@")
}

// credentialHeaders are in canonical form.
var credentialHeaders = [...]string{
	"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Auth-Token", "Private-Token",
	"X-Shopify-Access-Token", "Ocp-Apim-Subscription-Key",
}

var credentialParams = [...]string{"key", "api_key", "apikey", "apiKey", "access_token"}

// Credential is a digest of whom req is from.
func Credential(req *http.Request) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	for _, name := range credentialHeaders {
		for _, value := range req.Header[name] {
			h.WriteString(withoutSignature(value))
		}
	}
	for param := range strings.SplitSeq(req.URL.RawQuery, "&") {
		if name, value, _ := strings.Cut(param, "="); slices.Contains(credentialParams[:], name) {
			h.WriteString(value)
		}
	}
	return h.Sum64()
}

// withoutSignature leaves out the part of an AWS or Azure header that changes with every request.
func withoutSignature(value string) string {
	switch {
	case strings.HasPrefix(value, "AWS4-"):
		value, _, _ = strings.Cut(value, "/")
	case strings.HasPrefix(value, "SharedKey"):
		value, _, _ = strings.Cut(value, ":")
	}
	return value
}
