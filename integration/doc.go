// Package integration tests ration's Transport under vendors' own Go clients, against loopback servers that answer
// as each vendor documents. It is a module of its own so that ration does not depend on those clients.
package integration
