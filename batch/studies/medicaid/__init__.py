"""The Medicaid study: six-month acute care and cost prediction.

Based on Patel, Baum and Basu (Scientific Reports, 2024).
"""
