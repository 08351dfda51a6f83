// A library whose .bss goes when it is closed.
extern "C" {
char zeroes[1 << 20];
}
