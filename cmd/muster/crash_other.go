//go:build !unix

package main

// abortOnCrash does nothing here: only Unix has a signal to end by.
func abortOnCrash() {}
